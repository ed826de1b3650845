"""Evens out the channels of activations, so that one int8 scale suits them all. It is exact."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gatecast_stages.graph import Layer, Op, Rescale
from gatecast_stages.recovery.gradients import TINY
from gatecast_stages.recovery.groups import Group
from gatecast_stages.recovery.network import Network
from gatecast_stages.recovery.noise import best_range, is_rounded
from gatecast_stages.runner import Array

_STRENGTHS = (0.35, 0.7, 1.0)
_MAX_FACTOR = 128


@dataclass(frozen=True)
class Scaling:
    group: Group
    scales: Array
    """What each channel of the group's tensors is divided by."""
    gain: float
    """The predicted fall in noise."""


def best_scaling(network: Network, group: Group) -> Scaling:
    """Even activations make a dense reader's weights uneven, so go only as far as pays."""
    rounded = [name for name in group.tensors if is_rounded(network.graph, name)]
    plain = np.ones_like(network.channels[group.tensors[0]].mean)
    alive = [name for name in rounded if network.channels[name].extent != (0, 0)]
    candidates = [plain, *_candidates(network, alive)]
    dense = [op for op in group.readers if op.kind != "depthwise"]
    peaks = {op: np.abs(network.layers[op.name].weights).max(axis=2) for op in dense}
    noises = [_noise(network, rounded, peaks, scales) for scales in candidates]
    best = int(np.argmin(noises))
    return Scaling(group, candidates[best], noises[0] - noises[best])


def _candidates(network: Network, names: Sequence[str]) -> Iterator[Array]:
    """From half of the samples, so that the other half shows up scales that fit only those."""
    for low_weight in (1, 3) if names else ():
        spans = [
            np.quantile(np.maximum(own.highs[::2], -low_weight * own.lows[::2]), 0.9, axis=0)
            for own in (network.channels[name] for name in names)
        ]
        span = np.max([span / (span.max() + TINY) for span in spans], axis=0)
        yield from (span.clip(1 / _MAX_FACTOR, 1) ** strength for strength in _STRENGTHS)


def _noise(
    network: Network, rounded: Sequence[str], peaks: Mapping[Op, Array], scales: Array
) -> float:
    """`peaks` has the largest tap of each kernel, for each dense reader."""
    total = sum(best_range(network, name, 1, scales)[1] for name in rounded)
    for op in (op for op in peaks if op.outputs[0] in network.channels):
        steps = (peaks[op] * scales.astype(np.float32)).max(axis=1) / network.levels[op.name]
        inputs = (network.channels[op.inputs[0]].variance / scales**2).sum()
        taps = network.layers[op.name].weights.shape[2]
        total += float(network.channels[op.outputs[0]].importance @ steps**2) / 12 * inputs * taps
    return total


def apply(network: Network, scalings: Sequence[Scaling]) -> tuple[Network, list[Rescale]]:
    layers, channels = dict(network.layers), dict(network.channels)
    rescales = list[Rescale]()
    for scaling in scalings:
        group, scales = scaling.group, scaling.scales.astype(np.float32)
        for op in group.writers:
            layer = layers[op.name]
            layers[op.name] = Layer(layer.weights / scales[:, None, None], layer.bias / scales)
        for op in group.readers:
            factors = scales[:, None, None] if op.kind == "depthwise" else scales[:, None]
            layers[op.name] = Layer(layers[op.name].weights * factors, layers[op.name].bias)
        for name in group.tensors:
            channels[name] = channels[name].divided(scales)
        rescales += (Rescale(op.name, tensor, scales) for op, tensor in group.gates)
    return replace(network, layers=layers, channels=channels), rescales
