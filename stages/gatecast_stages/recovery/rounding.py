"""Rounds weights, and takes the mean error that this leaves out of the biases."""

import numpy as np

from gatecast_stages.graph import Layer
from gatecast_stages.quantization.weights import round_kernels
from gatecast_stages.recovery.network import Network
from gatecast_stages.runner import Array


def rounded_layers(network: Network, skip: frozenset[str]) -> dict[str, Layer]:
    """The weights come to lie on the quantizer's own grid, so it changes them no further."""
    layers = dict(network.layers)
    for op in network.graph.ops:
        if op.name in layers and op.name not in skip and op.inputs[0] in network.channels:
            layer, mean = layers[op.name], network.channels[op.inputs[0]].mean
            weights = on_grid(layer.weights, network.levels[op.name])
            error = (weights - layer.weights).sum(axis=2)
            shift = error[:, 0] * mean if op.kind == "depthwise" else error @ mean
            layers[op.name] = Layer(weights, layer.bias - shift)
    return layers


def on_grid(weights: Array, levels: int) -> Array:
    step = np.abs(weights).max(axis=(1, 2), keepdims=True) / levels
    return np.asarray(round_kernels(weights / np.where(step, step, 1)) * step, np.float32)
