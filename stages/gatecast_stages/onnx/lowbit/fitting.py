"""Rounds the layers that read one tensor, from what the samples hold as they wait there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.input_scales import scales_for_free
from gatecast_stages.onnx.lowbit.blocks import Bits, Rounded, nearest
from gatecast_stages.onnx.lowbit.matrices import Matrix
from gatecast_stages.onnx.lowbit.products import product
from gatecast_stages.onnx.lowbit.rounding import Inputs
from gatecast_stages.onnx.lowbit.sweep import Reader, State, Stop, read
from gatecast_stages.onnx.nodes import constant_of, input_of, only_reader
from gatecast_stages.runner import Array

WORTH_AN_OP = 1.2
"""By how much scaling an input has to lower the expected error, where no norm can do it."""
_MOST_DRIFT = 0.25
"""Of a tensor's energy. Past it, the rows of the two models are not the same things, as happens
after a TopK."""
_SUMS = ("Add", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")


@dataclass(frozen=True)
class Fitted:
    reader: Reader
    rounded: Rounded
    scales: Array | None = None
    """What the layer's input has to be divided by. Those at one stop share them."""

    def weights(self) -> Array:
        """What stands for the float weights."""
        weights = self.rounded.weights()
        return weights if self.scales is None else np.divide(weights, self.scales[:, None], weights)


def fit(
    stop: Stop, bits: Mapping[Matrix, Bits], seen: Sequence[State], exact: Sequence[State] = ()
) -> list[Fitted]:
    """Rounds each layer for the inputs in `seen`.

    `exact` are the same samples in the float model, towards which the layers then steer. A tied
    table is neither steered nor scaled, which would move its entries. Weights that several layers
    share are rounded to nearest, as no one input speaks for them.
    """
    own = [r for r in stop.readers if not r.is_lookup and len(r.matrix.layers) == 1]
    rows = _rows(seen, stop.tensor) if own else None
    if rows is None or not (inputs := Inputs(rows)).usable:
        return [Fitted(r, nearest(r.matrix.weights(), bits[r.matrix])) for r in stop.readers]
    weights = {reader: reader.matrix.weights() for reader in stop.readers}
    free = [reader for reader in own if not reader.matrix.lookups]
    scales = None
    if len(free) == len(stop.readers):
        found, gain = inputs.scales([(weights[r], bits[r.matrix]) for r in free])
        nodes = [reader.node for reader in free]
        if gain > (1 if scales_for_free(input_of(nodes[0], 0), nodes) else WORTH_AN_OP):
            scales = found
    if (drift := _drift(exact, seen, stop.tensor)) is not None:
        for reader in free:
            missing = product(drift, weights[reader])
            beside = _drift(exact, seen, _residual(reader.node))
            if beside is not None and beside.shape == missing.shape:
                missing += beside
            weights[reader] = weights[reader] + inputs.correction(missing)
    factors = np.ones(rows.shape[1], np.float32) if scales is None else scales
    return [
        Fitted(reader, inputs.rounded(values, bits[reader.matrix], factors), scales)
        if reader in own
        else Fitted(reader, nearest(values, bits[reader.matrix]))
        for reader, values in weights.items()
    ]


def _rows(states: Sequence[State], name: str) -> Array:
    tensors = (read(state, name) for state in states)
    return np.concatenate([tensor.reshape(-1, *tensor.shape[-1:] or [1]) for tensor in tensors])


def _drift(exact: Sequence[State], seen: Sequence[State], name: str | None) -> Array | None:
    """What the rounding so far has taken from a tensor, if both models have it at hand."""
    if not exact or name is None or name not in exact[0]:
        return None
    if any(read(a, name).shape != read(b, name).shape for a, b in zip(exact, seen, strict=True)):
        return None
    rows = _rows(exact, name)
    energy = np.vdot(rows, rows)
    rows -= _rows(seen, name)
    return rows if 0 < np.vdot(rows, rows) < _MOST_DRIFT * energy else None


def _residual(layer: ir.Node) -> str | None:
    """The tensor that a layer's result is added to, whose errors the layer can take out too."""
    value = layer.outputs[0]
    while node := only_reader(value, _SUMS):
        other = input_of(node, int(node.inputs[0] is value))
        if constant_of(other) is None:
            return other.name
        if node.op_type != "Add":
            break
        value = node.outputs[0]
    return None
