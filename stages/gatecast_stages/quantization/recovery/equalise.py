"""Evens out the channels of activations, so that one int8 scale suits them all. It is exact."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gatecast_stages.graph import Layer, Op, Rescale
from gatecast_stages.quantization.recovery.gradients import TINY
from gatecast_stages.quantization.recovery.groups import Group
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.quantization.recovery.noise import best_range, is_rounded, weight_noise
from gatecast_stages.runner import Array

_STRENGTHS = (0.35, 0.7, 1.0)
_MAX_FACTOR = 128


@dataclass(frozen=True)
class Scaling:
    group: Group
    scales: Array
    """What the channels in each of the group's slots are divided by."""
    gain: float
    """The predicted fall in noise."""


def best_scaling(network: Network, group: Group) -> Scaling:
    """Even out a group's channels as far as pays, since it makes dense readers' weights uneven."""
    rounded = [name for name in group.tensors if is_rounded(network.graph, name)]
    alive = [name for name in rounded if network.channels[name].extent != (0, 0)]
    candidates = [np.ones(group.size), *_candidates(network, group, alive)]
    dense = [op for op in group.readers if op.kind != "depthwise"]
    peaks = {op: _largest_taps(network.layers[op.name]) for op in dense}
    noises = [_noise(network, group, rounded, peaks, scales) for scales in candidates]
    best = int(np.argmin(noises))
    return Scaling(group, candidates[best], noises[0] - noises[best])


def _largest_taps(layer: Layer) -> Array:
    """Each kernel's largest tap. They are taken in turn, as numpy is slow on a short last axis."""
    return reduce(np.maximum, map(np.abs, layer.weights.transpose(2, 0, 1)))


def _candidates(network: Network, group: Group, names: Sequence[str]) -> Iterator[Array]:
    """Propose scales from half of the samples, so that the other half shows up an overfit."""
    # Each tensor has a step of its own, but the parts of a concatenation come to share one.
    joined = any(network.graph.producers[name].kind == "concat" for name in group.tensors)
    for low_weight in (1, 3) if names else ():
        span = np.zeros(group.size)
        for name in names:
            own = network.channels[name]
            ends = np.quantile(np.maximum(own.highs[::2], -low_weight * own.lows[::2]), 0.9, axis=0)
            np.maximum.at(span, group.slots[name], ends if joined else ends / (ends.max() + TINY))
        span /= span.max() + TINY
        yield from (span.clip(1 / _MAX_FACTOR, 1) ** strength for strength in _STRENGTHS)


def _noise(
    network: Network, group: Group, rounded: Sequence[str], peaks: Mapping[Op, Array], scales: Array
) -> float:
    """Predict a group's noise. `peaks` has each kernel's largest tap, for each dense reader."""
    total = sum(best_range(network, name, 1, scales[group.slots[name]])[1] for name in rounded)
    for op in (op for op in peaks if op.outputs[0] in network.channels):
        own = scales[group.slots[op.inputs[0]]]
        largest = (peaks[op] * own.astype(np.float32)).max(axis=1)
        total += weight_noise(
            network, op, largest, network.channels[op.inputs[0]].variance / own**2
        )
    return total


def apply(network: Network, scalings: Sequence[Scaling]) -> tuple[Network, list[Rescale]]:
    layers, channels = dict(network.layers), dict(network.channels)
    rescales = list[Rescale]()
    for scaling in scalings:
        group = scaling.group
        own = {name: scaling.scales[at].astype(np.float32) for name, at in group.slots.items()}
        for op in group.writers:
            layer, scales = layers[op.name], own[op.outputs[0]]
            layers[op.name] = Layer(layer.weights / scales[:, None, None], layer.bias / scales)
        for op in group.readers:
            scales = own[op.inputs[0]]
            factors = scales[:, None, None] if op.kind == "depthwise" else scales[:, None]
            layers[op.name] = Layer(layers[op.name].weights * factors, layers[op.name].bias)
        for name in group.tensors:
            channels[name] = channels[name].divided(own[name])
        rescales += (Rescale(op.name, tensor, own[tensor]) for op, tensor in group.gates)
    return replace(network, layers=layers, channels=channels), rescales
