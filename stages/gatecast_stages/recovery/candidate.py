"""Turns a set of choices into a quantized model."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import Editor, Quantized, Recipe
from gatecast_stages.quantization.activations import answers
from gatecast_stages.recovery import equalise
from gatecast_stages.recovery.gates import useful_interval
from gatecast_stages.recovery.groups import find_groups, is_gate
from gatecast_stages.recovery.network import Network
from gatecast_stages.recovery.noise import Caution, best_range, is_rounded
from gatecast_stages.recovery.rounding import rounded_layers

_OP_OVERHEAD = 20_000
"""What running one more op costs, in elements."""


@dataclass(frozen=True)
class Choices:
    gates: int = 0
    """How many of the equalisations that cost an op are taken, best value first."""
    caution: Caution = field(default_factory=Caution)
    float_ops: frozenset[str] = frozenset()


class Maker:
    def __init__(self, editor: Editor, network: Network, recipe: Recipe, scratch: Path) -> None:
        self._editor, self._network, self._recipe, self._scratch = editor, network, recipe, scratch
        groups = find_groups(network.graph, network.layers, network.channels, editor.channel_axis)
        scalings = [equalise.best_scaling(network, group, Caution()) for group in groups]
        useful = [scaling for scaling in scalings if scaling.gain > 0]
        self.free = [scaling for scaling in useful if not scaling.group.gates]
        self.paid = sorted((s for s in useful if s.group.gates), key=self._value, reverse=True)

    def write_float(self, choices: Choices, destination: Path) -> None:
        """The equalised model alone, which has to compute what the original does."""
        network, rescales = equalise.apply(self._network, self._scalings(choices))
        self._editor.edit(network.layers, rescales, destination)

    def write(self, choices: Choices, destination: Path) -> Quantized:
        network, rescales = equalise.apply(self._network, self._scalings(choices))
        float_ops = self._recipe.float_ops | choices.float_ops
        edited = self._scratch / f"equalised{destination.suffix}"
        self._editor.edit(rounded_layers(network, float_ops), rescales, edited)
        editor = type(self._editor)(edited)
        ranges = self._ranges(network, choices.caution)
        for rescale in (added for added in rescales if added.name in editor.graph.tensors):
            seen = self._network.channels[rescale.tensor].extent
            low, high = np.clip(seen, *useful_interval(editor.graph, rescale.name))
            ranges[rescale.name] = (float(low), float(high))
        float_ops |= {rescale.name for rescale in rescales if rescale.op in float_ops}
        return editor.quantize(
            replace(self._recipe, ranges=ranges, float_ops=float_ops), destination
        )

    def noise(self, choices: Choices) -> dict[str, float]:
        """What each tensor is still predicted to add."""
        network, _ = equalise.apply(self._network, self._scalings(choices))
        rounded = (name for name in network.channels if is_rounded(network.graph, name))
        return {name: best_range(network, name, choices.caution)[1] for name in rounded}

    def _scalings(self, choices: Choices) -> list[equalise.Scaling]:
        return [*self.free, *self.paid[: choices.gates]]

    def _value(self, scaling: equalise.Scaling) -> float:
        pixels = sum(self._network.pixels(tensor) for _, tensor in scaling.group.gates)
        return scaling.gain / (pixels * len(scaling.scales) + _OP_OVERHEAD)

    def _ranges(self, network: Network, caution: Caution) -> dict[str, Range]:
        graph, ranges = network.graph, dict(self._recipe.ranges)
        as_calibrated = answers(graph)
        for name, op in graph.producers.items():
            if name not in network.channels or name not in ranges or name in as_calibrated:
                continue
            if op.kind in ("pad", "reshape", "transpose"):
                ranges[name] = ranges.get(op.inputs[0], ranges[name])
            elif not is_gate(graph, name) or op.name in network.layers:
                ranges[name] = best_range(network, name, caution)[0]
            else:
                ranges[name] = network.channels[name].extent
        return ranges
