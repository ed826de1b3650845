"""Takes a user's `.tflite` file into the store."""

import shutil
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.litert.custom_ops.lowering import has_lowerings, lower_custom_ops
from gatecast_stages.litert.cutting import cut
from gatecast_stages.litert.flatbuffer import DTYPES, Flatbuffer
from gatecast_stages.litert.interface import only_signature
from gatecast_stages.litert.model import describe, graph_of, signature_of
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics.trial import check_change
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.data_sizes import cut_before_selection
from gatecast_stages.sources.signature import choose_signature, with_overrides
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    path, options = Path(job.options.model), job.options
    model = original = Flatbuffer.read(path)
    _check_graph(model, path.name)
    keys = [entry.signatureKey.decode() for entry in model.model.signatureDefs]
    if keys[1:] or options.signature or model.subgraph is not model.model.subgraphs[0]:
        model = only_signature(model, choose_signature(path.name, keys, options.signature))
    lowered = _lowered(model, job.scratch)
    model = cut(model, options)
    inputs = with_overrides(signature_of(model).inputs, options.free_inputs)
    product = Product(facts={"cut": [*cut_before_selection(graph_of(model))]})
    if model is original and not lowered and not options.inputs:
        shutil.copyfile(path, job.destination)
        return product
    for index, spec in zip(model.subgraph.inputs, inputs, strict=True):
        model.set_shape(index, [dim if isinstance(dim, int) else None for dim in spec.shape])
    model.write(job.destination)
    signature = describe(job.destination).signature  # Which has the scales of integer outputs.
    signature = signature.model_copy(update={"inputs": inputs})
    return product.model_copy(update={"signature": signature})


def _lowered(model: Flatbuffer, scratch: Path) -> bool:
    """XNNPACK has some of MediaPipe's ops, and can then vouch for their built-in forms."""
    before, after = scratch / "custom.tflite", scratch / "lowered.tflite"
    if checked := has_lowerings(model):
        model.write(before)
    changed = lower_custom_ops(model)
    if checked and changed:
        model.write(after)
        check_change(
            signature_of(model),
            lambda: LiteRtRunner(before, RuntimeSettings()).run,
            lambda: LiteRtRunner(after, RuntimeSettings()).run,
            "with its custom ops replaced, the model {}. Export it with built-in ops",
        )
    return changed


def _check_graph(model: Flatbuffer, name: str) -> None:
    """Follow the model's indices now. Otherwise a damaged one would show only stages later."""
    try:
        for op in model.ops:
            model.type_of(op)
            for indices in (op.inputs, op.outputs):
                for index in () if indices is None else indices:
                    model.name(index)
    except (LookupError, TypeError, UnicodeError):
        raise InputError(f"{name} is damaged, or has an op that is newer than LiteRT") from None
    for index in (*model.subgraph.inputs, *model.subgraph.outputs):
        if DTYPES.get(model.tensors[index].type) == "string":
            raise InputError(f'"{model.name(index)}" is a string. Only numbers are supported')
