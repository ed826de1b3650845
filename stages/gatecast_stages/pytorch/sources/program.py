"""A program saved by `torch.export`."""

import builtins
import shutil
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the ops of a PT2E model.
from torch.utils import _pytree as pytree

from gatecast_stages.artifact import Dim, TensorSpec
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.flat import names_of
from gatecast_stages.pytorch.probing import dtype_name
from gatecast_stages.pytorch.sources.screening import screen_program
from gatecast_stages.sources.signature import free_dim_name, with_overrides
from gatecast_stages.stage import Job, Product

FILENAME = "program.pt2"
BLUEPRINT = saved.Blueprint(rebuild=f"{__name__}:rebuild", needs_weights=False)

_WHEN_EVALUATING = {"train": False, "training": False, "dropout_p": 0.0}


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    copy = shutil.copyfile(path, job.destination.with_name(FILENAME))
    if not job.options.trust:
        screen_program(copy, path.name)
    program = _read(copy, path.name)
    module = flat_module(program)
    if any("fused_moving_avg_obs_fake_quant" in str(node.target) for node in module.graph.nodes):
        raise InputError(f"{path.name} is still observing ranges. Export it after `convert_pt2e`")
    inputs = with_overrides(_inputs(module), job.options.inputs)
    results = module.graph.output_node().args[0]
    marks = [torch.empty(0) if _is_tensor(result) else None for result in results]
    names = names_of(pytree.tree_unflatten(marks, program.call_spec.out_spec))
    origin = saved.Origin(module, BLUEPRINT, inputs, output_names=tuple(names))
    return saved.finish_loading(job, origin)


def rebuild(folder: Path) -> torch.nn.Module:
    return flat_module(_read(folder / FILENAME, FILENAME))


def _read(path: Path, name: str) -> Any:
    try:
        return torch.export.load(path)
    except Exception as error:
        raise InputError(
            f"{name} is cut short, or is no program that PyTorch {torch.__version__} can read "
            f"({reason_of(error)}). Export it again with that version"
        ) from error


def flat_module(program: Any) -> Any:
    """Gives a module of bare tensors, with no checks that would cost time or refuse a size."""
    module = program.module(check_guards=False)
    module._forward_pre_hooks.clear()
    module._forward_hooks.clear()
    module.graph.set_codegen(torch.fx.CodeGen())
    for node in list(module.graph.nodes):
        if node.op == "placeholder" and not _is_tensor(node):
            if node.users:
                raise InputError(f'the input "{node.name}" is a number. Export it as a tensor')
            module.graph.erase_node(node)  # Its value was built in at export.
        elif isinstance(node.target, torch._ops.OpOverload):
            _set_evaluating(module, node)
    module.recompile()
    # The module's own `train` raises an error, to say that the mode was fixed at export.
    module.train = lambda mode=True: module
    return module


def _set_evaluating(module: Any, node: Any) -> None:
    """Does what `eval()` would have done before the export."""
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    if given.get("running_mean", ...) is None:
        return  # A normalisation without statistics is always in training mode.
    for name in given.keys() & _WHEN_EVALUATING.keys():
        if name in node.kwargs:
            node.update_kwarg(name, _WHEN_EVALUATING[name])
        else:
            node.update_arg(names.index(name), _WHEN_EVALUATING[name])
    counter = str(getattr(given.get("self"), "target", "")).endswith("num_batches_tracked")
    if counter and not node.users:
        module.graph.erase_node(node)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, torch.fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)


def _own_name(name: str) -> str:
    """Undoes export's renaming of an input that is called `input`, or as another builtin is."""
    own = name.removesuffix("_1")
    return own if hasattr(builtins, own) else name


def _inputs(module: Any) -> list[TensorSpec]:
    free: dict[str, str] = {}

    def dim(axis: int, size: Any, owner: str) -> Dim:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        name = free_dim_name(axis)
        return free.setdefault(str(size), f"{owner}_{name}" if name in free.values() else name)

    return [
        TensorSpec(
            name=_own_name(node.name),
            dtype=dtype_name(node.meta["val"].dtype),
            shape=tuple(dim(*size, node.name) for size in enumerate(node.meta["val"].shape)),
        )
        for node in module.graph.find_nodes(op="placeholder")
    ]
