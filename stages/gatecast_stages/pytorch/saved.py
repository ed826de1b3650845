"""A PyTorch model in the store: how to rebuild the module, and its weights.

A module is code, which cannot be stored safely. So the artifact names a function that builds the
architecture, and holds the weights that the source had when it was loaded.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from gatecast_stages.artifact import Description, Signature, TensorSpec, Traits
from gatecast_stages.catalog import resolve
from gatecast_stages.errors import InputError, RefusedSizesError, suggest
from gatecast_stages.frozen import Frozen
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch.examples import (
    SOUND_LENGTH,
    Sizes,
    dynamic_shapes,
    example_inputs,
    example_sizes,
)
from gatecast_stages.pytorch.flat import Flat, Passing, as_graph
from gatecast_stages.pytorch.probing import check_repeatable, probe_outputs
from gatecast_stages.stage import Job, Product

FILENAME = "model.json"
WEIGHTS = "weights.pt"


class Blueprint(Frozen):
    rebuild: str
    """`module:function`, called with the artifact's folder and `arguments`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    passing: Passing = "position"
    needs_weights: bool = True
    """False where the function finds the weights in the folder itself."""
    code: tuple[str, ...] = ()
    """Digests of the user's files, so that the artifact changes when they do."""


@dataclass(frozen=True)
class Origin:
    """A module, fresh from its source."""

    module: torch.nn.Module
    blueprint: Blueprint
    inputs: tuple[TensorSpec, ...]
    traits: Traits = field(default_factory=Traits)
    output_names: tuple[str, ...] = ()
    """Where the module does not name its outputs itself."""


class Saved(Frozen):
    blueprint: Blueprint
    description: Description
    sizes: tuple[Sizes, Sizes]
    keep: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> "Saved":
        return cls.model_validate_json(path.read_bytes())


def finish_loading(job: Job[LoadOptions], origin: Origin) -> Product:
    options = job.options
    usual = example_sizes(origin.inputs, options.sizes)
    longer = example_sizes(origin.inputs, options.sizes, SOUND_LENGTH)

    def finish(sizes: tuple[Sizes, Sizes]) -> None:
        if options.repeatable:
            flat = Flat(origin.module, origin.inputs, origin.blueprint.passing)
            check_repeatable(flat, origin.inputs, sizes[0])
        save(origin, sizes, options.outputs, job.destination)

    try:
        finish(usual)
    except RefusedSizesError as refusal:
        if longer == usual or not origin.inputs[0].dtype.startswith("float"):
            raise
        try:
            finish(longer)
        except RefusedSizesError:
            raise refusal from None
    return Product(traits=origin.traits)


def save(origin: Origin, sizes: tuple[Sizes, Sizes], wanted: tuple[str, ...], path: Path) -> None:
    flat = Flat(origin.module, origin.inputs, origin.blueprint.passing)
    outputs = probe_outputs(flat, origin.inputs, sizes, origin.output_names)
    names = [spec.name for spec in outputs]
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(f'the model has no output "{unknown[0]}". {suggest(unknown[0], names)}')
    keep = tuple(map(names.index, wanted))
    signature = Signature(inputs=origin.inputs, outputs=tuple(outputs[i] for i in keep) or outputs)
    ops = _ops(origin.module)
    quantized = any(op.startswith("quantized_decomposed.") for op in ops)
    description = Description(signature=signature, ops=ops, quantized=quantized)
    if origin.blueprint.needs_weights:
        torch.save(origin.module.state_dict(), path.with_name(WEIGHTS))
    saved = Saved(blueprint=origin.blueprint, description=description, sizes=sizes, keep=keep)
    path.write_text(saved.model_dump_json(), "utf-8")


def open_module(path: Path) -> Flat:
    saved = Saved.read(path)
    torch.manual_seed(0)
    module = resolve(saved.blueprint.rebuild)(path.parent, **saved.blueprint.arguments)
    if saved.blueprint.needs_weights:
        module.load_state_dict(torch.load(path.with_name(WEIGHTS), weights_only=True, mmap=True))
    return Flat(module, saved.description.signature.inputs, saved.blueprint.passing, saved.keep)


def examples_for(path: Path) -> tuple[torch.Tensor, ...]:
    saved = Saved.read(path)
    return example_inputs(saved.description.signature.inputs, saved.sizes[0])


def exportable(path: Path) -> Flat:
    flat = open_module(path)
    if not isinstance(flat.model, torch.jit.ScriptModule):
        return flat
    return as_graph(flat, examples_for(path))


def exported(path: Path) -> torch.export.ExportedProgram:
    flat, examples = exportable(path), examples_for(path)
    shapes = dynamic_shapes(describe(path).signature.inputs)
    try:
        return torch.export.export(flat, examples, dynamic_shapes=shapes)
    except Exception:
        # Strict export reads the bytecode, and so keeps a size free through `len` and `int`.
        with suppress(Exception):
            return torch.export.export(flat, examples, dynamic_shapes=shapes, strict=True)
        raise


def describe(path: Path) -> Description:
    # Pydantic builds a class's serializer on first use, and a nested copy does not count as one.
    return Description(**dict(Saved.read(path).description))


def _ops(module: torch.nn.Module) -> dict[str, int]:
    """Counts the ops that a module calls, which only a graph says."""
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    targets = (node.target for graph in graphs for node in graph.nodes)
    return Counter(str(target) for target in targets if isinstance(target, torch._ops.OpOverload))
