"""Turns a choice of remedies into a quantized model."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.errors import InputError
from gatecast_stages.graph import WEIGHTED, Editor, Graph, Op, Quantized, Recipe
from gatecast_stages.options.quantize import Remedies
from gatecast_stages.quantization.activations import answers
from gatecast_stages.quantization.recovery import equalise
from gatecast_stages.quantization.recovery.activation_limits import useful_interval
from gatecast_stages.quantization.recovery.groups import find_groups, is_gate
from gatecast_stages.quantization.recovery.headroom import head_ranges
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.quantization.recovery.noise import best_range, is_rounded
from gatecast_stages.quantization.recovery.sifting import sifted

_OP_OVERHEAD = 20_000
"""What running one more op costs, in elements."""
_MAX_CHECKS = 24
"""A count and not a time, so that pinned remedies give the same bytes."""


class Maker:
    def __init__(self, editor: Editor, network: Network, recipe: Recipe) -> None:
        self._editor, self._network, self._recipe = editor, network, recipe
        groups = find_groups(network.graph, network.layers, network.channels, editor.channel_axis)
        scalings = (equalise.best_scaling(network, group) for group in groups)
        useful = [scaling for scaling in scalings if scaling.gain > 0]
        self.free = [scaling for scaling in useful if not scaling.group.gates]
        self.paid = sorted((s for s in useful if s.group.gates), key=self._value, reverse=True)

    def drop_inexact(self, is_exact: Callable[[Path], bool], path: Path) -> None:
        """Drop the scalings that change the outputs, which are tried in float models at `path`.

        An op may not be what its kind and shapes suggest.
        """

        def holds(scalings: list[equalise.Scaling]) -> bool:
            network, rescales = equalise.apply(self._network, scalings)
            self._editor.edited(network.layers, rescales).write(path)
            return is_exact(path)

        exact = sifted([*self.free, *self.paid], holds, _MAX_CHECKS)
        self.free = [scaling for scaling in exact if not scaling.group.gates]
        self.paid = [scaling for scaling in exact if scaling.group.gates]

    def write(self, remedies: Remedies, destination: Path) -> Quantized:
        network, rescales = equalise.apply(self._network, self._scalings(remedies))
        float_ops = self._recipe.float_ops | self._float_ops(remedies)
        editor = self._editor.edited(network.rounded_layers(float_ops), rescales)
        ranges = self._ranges(network, remedies)
        for rescale in (added for added in rescales if added.name in editor.graph.tensors):
            seen = self._network.channels[rescale.tensor].extent
            low, high = np.clip(seen, *useful_interval(editor.graph, rescale.name))
            ranges[rescale.name] = (float(low), float(high))
        float_ops |= {rescale.name for rescale in rescales if rescale.op in float_ops}
        dynamic = self._float_ops(remedies) - self._recipe.float_ops if remedies.dynamic else ()
        recipe = Recipe(self._recipe.options, ranges, float_ops, frozenset(dynamic))
        return editor.quantize(recipe, destination)

    def gives_up(self, remedies: Remedies) -> bool:
        """Whether these remedies leave in float every layer that was to be quantized."""
        layers = {op.name for op in self._network.graph.ops if op.kind in WEIGHTED}
        layers -= self._recipe.float_ops
        return bool(layers) and not remedies.dynamic and layers <= self._float_ops(remedies)

    def noise(self, remedies: Remedies) -> dict[str, float]:
        """What each computed tensor is still predicted to add."""
        network, _ = equalise.apply(self._network, self._scalings(remedies))
        computed = (name for name in network.channels if name in network.graph.producers)
        rounded = (name for name in computed if is_rounded(network.graph, name))
        return {name: best_range(network, name, remedies.clipping)[1] for name in rounded}

    def _scalings(self, remedies: Remedies) -> list[equalise.Scaling]:
        return [*self.free, *self.paid[: remedies.gates]]

    def _float_ops(self, remedies: Remedies) -> set[str]:
        ops = self._network.graph.ops
        for first, last in remedies.float_ops:
            if not first <= last <= len(ops):
                raise InputError(
                    f"remedies: the model has {len(ops)} ops, so it has no run from {first} to "
                    f"{last}. Remove `remedies` to search again"
                )
        return {op.name for first, last in remedies.float_ops for op in ops[first - 1 : last]}

    def _value(self, scaling: equalise.Scaling) -> float:
        pixels = sum(self._network.pixels(tensor) for _, tensor in scaling.group.gates)
        return scaling.gain / (pixels * len(scaling.scales) + _OP_OVERHEAD)

    def _ranges(self, network: Network, remedies: Remedies) -> dict[str, Range]:
        graph, ranges = network.graph, dict(self._recipe.ranges)
        as_calibrated, moved, fitted = answers(graph), list[Op](), list[str]()
        for name, op in graph.producers.items():
            if name not in network.channels or name not in ranges or name in as_calibrated:
                continue
            if network.channels[name].extent == (0, 0):
                continue
            if op.kind in ("pad", "reshape", "transpose"):
                moved += [] if _pads_past_its_input(network, op) else [op]
            elif is_gate(graph, name) and op.name not in network.layers:
                ranges[name] = network.channels[name].extent
            else:
                ranges[name] = best_range(network, name, remedies.clipping)[0]
                fitted += [name] if is_rounded(graph, name) else []
        ranges |= head_ranges(network, fitted)
        evened = {name for one in self._scalings(remedies) for name in one.group.tensors}
        ranges |= _joined_ranges(graph, {n: ranges[n] for n in fitted if n in evened})
        for op in moved:
            ranges[op.outputs[0]] = ranges.get(op.inputs[0], ranges[op.outputs[0]])
        return ranges


def _joined_ranges(graph: Graph, ranges: Mapping[str, Range]) -> dict[str, Range]:
    """Give parts their concatenation's range, so that they are copied and not rounded again.

    Concatenations of the same parts, as in a dense block, all take the range of the last.
    """
    shared: dict[str, Range] = {}
    later: list[Op] = []
    for op in reversed(graph.ops):
        if op.kind != "concat" or (whole := op.outputs[0]) not in ranges:
            continue
        around = (shared[one.outputs[0]] for one in later if set(op.inputs) <= set(one.inputs))
        common = shared.setdefault(whole, next(around, ranges[whole]))
        later.append(op)
        for name in (name for name in op.inputs if name in ranges):
            # A ReLU is done by rounding, for which its range has to start at zero.
            loses_clamp = graph.producers[name].non_negative and common[0] < -common[1] / 510
            if not loses_clamp and all(one.kind == "concat" for one in graph.consumers[name]):
                shared.setdefault(name, common)
    return shared


def _pads_past_its_input(network: Network, op: Op) -> bool:
    if op.kind != "pad" or op.inputs[0] not in network.channels:
        return False
    before, after = (network.channels[name].extent for name in (op.inputs[0], op.outputs[0]))
    return after[0] < before[0] or after[1] > before[1]
