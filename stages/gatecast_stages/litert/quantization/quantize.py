"""Writes the model that a recipe asks for, with the interface of its source."""

from pathlib import Path

from gatecast_stages.graph import Quantized, Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import graph_of
from gatecast_stages.litert.quantization.delegation import fit_to_delegate
from gatecast_stages.litert.quantization.integer_io import set_integer_io
from gatecast_stages.litert.quantization.kernels import DYNAMIC
from gatecast_stages.litert.quantization.static import static_model


def quantize(original: Flatbuffer, recipe: Recipe, destination: Path) -> Quantized:
    if recipe.options.mode == "static":
        quantized = static_model(original, recipe)
    else:  # The library is slow to import.
        from gatecast_stages.litert.quantization.rounded_weights import with_rounded_weights

        quantized = with_rounded_weights(original, recipe)
    interface = set_integer_io(quantized, original, recipe.options.io)
    _restore_names(quantized, original)
    quantized.prune()
    graph = graph_of(quantized)
    if recipe.options.mode == "static":
        fit_to_delegate(quantized)
    quantized.write(destination)
    floats = set(graph.activations)
    arithmetic = (op for op in graph.ops if not op.converts)
    left = tuple(op for op in arithmetic if floats.intersection((*op.inputs, *op.outputs)))
    layers = (op for op in left if op.type in DYNAMIC and recipe.dynamic_ops)
    dynamic = tuple(op for op in layers if graph.tensors[op.inputs[1]].dtype == "int8")
    return Quantized(left, interface, dynamic)


def _restore_names(quantized: Flatbuffer, original: Flatbuffer) -> None:
    """Move an output's name and signature entry back from the quantizer's inner tensor."""
    for role in ("inputs", "outputs"):
        moved = dict(
            zip(getattr(original.subgraph, role), getattr(quantized.subgraph, role), strict=True)
        )
        for old, new in moved.items():
            name = original.tensors[old].name
            for tensor in quantized.tensors:
                if tensor.name == name:
                    tensor.name = name + b"_inner"
            quantized.tensors[new].name = name
            quantized.set_shape(new, original.shape(old))
        if original.signature:
            entries = (getattr(model.signature, role) for model in (original, quantized))
            for before, after in zip(*entries, strict=True):
                after.tensorIndex = moved[before.tensorIndex]
