"""How much noise in each channel matters, passed back from the outputs through the weights.

Rounding noise is close to white, so its power goes through a layer as the squared weights do. That
holds less with every further layer, so each dense layer starts afresh: its outputs' variance
counts as 1. The figures rank channels and propose suspects. Only measurement decides.
"""

from collections.abc import Mapping

import numpy as np

from gatecast_stages.graph import Graph, Layer, Op
from gatecast_stages.recovery.groups import is_gate
from gatecast_stages.recovery.survey import Channels
from gatecast_stages.runner import Array

TINY = 1e-20
_POOLED = 0.05
"""Most of the noise cancels in a mean over a whole picture."""


def importance(
    graph: Graph, layers: Mapping[str, Layer], channels: Mapping[str, Channels]
) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for op in reversed(graph.ops):
        if (output := next(iter(op.outputs), "")) not in channels:
            continue
        variance = channels[output].variance
        after = found.get(output, np.ones_like(variance))
        if output not in found or (op.name in layers and op.kind != "depthwise"):
            after = after / (after @ variance + TINY)
        found[output] = after
        for name in dict.fromkeys(op.inputs):
            if name in channels:
                before = _through(graph, op, name, after, layers.get(op.name), channels)
                found[name] = found.get(name, 0) + before
    return {name: found.get(name, np.zeros_like(c.mean)) for name, c in channels.items()}


def _through(
    graph: Graph,
    op: Op,
    name: str,
    after: Array,
    layer: Layer | None,
    channels: Mapping[str, Channels],
) -> Array:
    own, output = channels[name], channels[op.outputs[0]]
    if layer:
        power = np.square(layer.weights).sum(axis=2)
        return np.asarray(after * power[:, 0] if op.kind == "depthwise" else after @ power)
    if own.mean.shape != after.shape:
        return np.full_like(own.mean, 1 / (own.variance.sum() + TINY))
    if op.kind == "mul" and (is_gate(graph, name) or len(set(op.inputs) & channels.keys()) == 2):
        return np.asarray(after * output.mean_square / (own.mean_square + TINY))
    if (
        op.kind in ("mean", "pool")
        and graph.tensors[op.outputs[0]].shape != graph.tensors[name].shape
    ):
        return after * (_POOLED if op.type not in ("MaxPool", "MAX_POOL_2D") else 1)
    if op.kind in ("add", "pad", "reshape") and not op.bounded:
        return after
    return np.asarray(after * output.variance / (own.variance + TINY))
