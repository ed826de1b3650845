"""Rounds weights so that their errors cancel, and takes what is left out of the biases."""

import numpy as np

from gatecast_stages.graph import Layer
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
    """Neighbouring pixels are alike, so it is the sum of a kernel's errors that reaches the output.

    The weights nearest to halfway are rounded the other way, until that sum is under half a step.
    """
    step = np.abs(weights).max(axis=(1, 2), keepdims=True) / levels
    exact = weights / np.where(step, step, 1)
    whole = np.rint(exact, order="C")
    if weights.shape[2] > 1:
        levels_by_kernel = whole.reshape(-1, weights.shape[2])
        errors = levels_by_kernel - exact.reshape(levels_by_kernel.shape)
        excess = np.rint(errors @ np.ones(weights.shape[2], np.float32))
        for turn in range(int(np.abs(excess).max())):
            kernels = np.flatnonzero(np.abs(excess) > turn)
            signs = np.sign(excess[kernels])
            taps = (errors[kernels] * signs[:, None]).argmax(axis=1)
            levels_by_kernel[kernels, taps] -= signs
            errors[kernels, taps] -= signs
    return np.asarray(whole * step, np.float32)
