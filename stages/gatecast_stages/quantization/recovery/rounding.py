"""Rounds a network's weights, and takes the mean error that this leaves out of the biases."""

from gatecast_stages.graph import Layer
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.quantization.weights import rounded_layer


def rounded_layers(network: Network, skip: frozenset[str]) -> dict[str, Layer]:
    layers = dict(network.layers)
    for op in network.graph.ops:
        if op.name in layers and op.name not in skip and op.inputs[0] in network.channels:
            mean = network.channels[op.inputs[0]].mean
            layers[op.name] = rounded_layer(op, layers[op.name], network.levels[op.name], mean)
    return layers
