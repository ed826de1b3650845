"""Takes out of each bias the mean error that rounding the layer's weights will bring."""

import numpy as np

from gatecast_stages.graph import Layer
from gatecast_stages.recovery.network import Network


def corrected(network: Network, skip: frozenset[str]) -> dict[str, Layer]:
    layers = dict(network.layers)
    for op in network.graph.ops:
        if op.name in layers and op.name not in skip and op.inputs[0] in network.channels:
            weights, mean = layers[op.name].weights, network.channels[op.inputs[0]].mean
            step = np.abs(weights).max(axis=(1, 2), keepdims=True) / network.levels[op.name]
            step[step == 0] = 1
            error = (np.rint(weights / step) * step - weights).sum(axis=2)
            shift = error[:, 0] * mean if op.kind == "depthwise" else error @ mean
            layers[op.name] = Layer(weights, layers[op.name].bias - shift)
    return layers
