"""Turns a choice of remedies into a quantized model."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.errors import InputError
from gatecast_stages.graph import Editor, Graph, Op, Quantized, Recipe
from gatecast_stages.options.quantize import Remedies, Runs
from gatecast_stages.quantization.activations import answers
from gatecast_stages.quantization.recovery import equalise
from gatecast_stages.quantization.recovery.activation_limits import useful_interval
from gatecast_stages.quantization.recovery.blocks import OP_OVERHEAD
from gatecast_stages.quantization.recovery.groups import find_groups, is_gate
from gatecast_stages.quantization.recovery.headroom import head_ranges
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.quantization.recovery.noise import best_range, is_rounded, weight_noise
from gatecast_stages.quantization.recovery.sifting import sifted
from gatecast_stages.quantization.weights import rounded_layer

_MAX_CHECKS = 24
"""A count and not a time, so that pinned remedies give the same bytes."""

Known = TypeVar("Known")


def with_precisions(graph: Graph, recipe: Recipe, remedies: Remedies) -> Recipe:
    """Adds the ops that the remedies leave in float to a recipe."""

    def named(runs: Runs) -> set[str]:
        for first, last in runs:
            if not first <= last <= len(graph.ops):
                raise InputError(
                    f"remedies: the model has {len(graph.ops)} ops, so it has no run from {first} "
                    f"to {last}. Remove `remedies` to search again"
                )
        return {op.name for first, last in runs for op in graph.ops[first - 1 : last]}

    floats, free = named(remedies.float_ops), {op.name for op in graph.ops} - recipe.float_ops
    dynamic = named(remedies.dynamic_ops) | (floats if remedies.dynamic else set())
    return replace(
        recipe,
        float_ops=recipe.float_ops | floats | dynamic,
        dynamic_ops=frozenset(dynamic & free),
        halved_ops=frozenset(free if remedies.float16 else ()),
    )


class Maker:
    def __init__(self, editor: Editor, network: Network, recipe: Recipe) -> None:
        self._editor, self._network, self._recipe = editor, network, recipe
        groups = find_groups(network.graph, network.layers, network.channels, editor.channel_axis)
        scalings = (equalise.best_scaling(network, group) for group in groups)
        useful = [scaling for scaling in scalings if scaling.gain > 0]
        self.free = [scaling for scaling in useful if not scaling.group.gates]
        self.paid = sorted((s for s in useful if s.group.gates), key=self._value, reverse=True)
        self.counts = {name: own.count for name, own in network.channels.items()}
        self._known: dict[Hashable, Any] = {}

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
        recipe = with_precisions(self._network.graph, self._recipe, remedies)
        gates = self._gates(remedies, recipe.float_ops)
        network, rescales = equalise.apply(self._evened, gates)
        scaled = {name for one in gates for name in one.group.tensors}
        layers = dict(network.layers)
        for op in self._studied_layers:
            if op.name not in recipe.float_ops:
                mean = network.channels[op.inputs[0]].mean
                rounded = partial(rounded_layer, op, layers[op.name], network.levels[op.name], mean)
                layers[op.name] = self._once(
                    "rounded", (op.inputs[0], *op.outputs), scaled, rounded
                )
        editor = self._editor.edited(layers, rescales)
        ranges = self._ranges(network, remedies, scaled)
        for rescale in (added for added in rescales if added.name in editor.graph.tensors):
            seen = self._network.channels[rescale.tensor].extent
            low, high = np.clip(seen, *useful_interval(editor.graph, rescale.name))
            ranges[rescale.name] = (float(low), float(high))
        added = {rescale.name for rescale in rescales if rescale.op in recipe.float_ops}
        recipe = replace(recipe, ranges=ranges, float_ops=recipe.float_ops | added)
        return editor.quantize(recipe, destination)

    def noise(self, remedies: Remedies) -> dict[str, float]:
        """Predicts what each op still adds, by the rounding of its results and of its weights."""
        network, _ = equalise.apply(self._evened, gates := self._gates(remedies, ()))
        scaled, graph = {name for one in gates for name in one.group.tensors}, network.graph
        found = dict.fromkeys((op.name for op in graph.ops), 0.0)
        for name, op in graph.producers.items():
            if name in network.channels and is_rounded(graph, name):
                found[op.name] += self._best_range(network, name, remedies, scaled)[1]
        for op in (op for op in self._studied_layers if op.outputs[0] in network.channels):
            peaks = np.abs(network.layers[op.name].weights).max(axis=(1, 2))
            found[op.name] += weight_noise(
                network, op, peaks, network.channels[op.inputs[0]].variance
            )
        return {name: noise for name, noise in found.items() if np.isfinite(noise)}

    @cached_property
    def _evened(self) -> Network:
        return equalise.apply(self._network, self.free)[0]

    @cached_property
    def _studied_layers(self) -> list[Op]:
        layers = (op for op in self._network.graph.ops if op.name in self._network.layers)
        return [op for op in layers if op.inputs[0] in self._network.channels]

    def _gates(self, remedies: Remedies, float_ops: Container[str]) -> list[equalise.Scaling]:
        """Gives the scalings that cost an op, except those between float layers."""
        return [
            one
            for one in self.paid[: remedies.gates]
            if any(op.name not in float_ops for op in (*one.group.writers, *one.group.readers))
        ]

    def _once(
        self, what: Hashable, tensors: Iterable[str], scaled: set[str], work: Callable[[], Known]
    ) -> Known:
        """Keeps a result for all the candidates that scale these tensors alike."""
        if (key := (what, *((name, name in scaled) for name in tensors))) not in self._known:
            self._known[key] = work()
        known: Known = self._known[key]
        return known

    def _best_range(
        self, network: Network, name: str, remedies: Remedies, scaled: set[str]
    ) -> tuple[Range, float]:
        fit = partial(best_range, network, name, remedies.clipping)
        return self._once(remedies.clipping, [name], scaled, fit)

    def _value(self, scaling: equalise.Scaling) -> float:
        pixels = sum(self._network.pixels(tensor) for _, tensor in scaling.group.gates)
        return scaling.gain / (pixels * len(scaling.scales) + OP_OVERHEAD)

    def _ranges(self, network: Network, remedies: Remedies, scaled: set[str]) -> dict[str, Range]:
        graph, ranges = network.graph, dict(self._recipe.ranges)
        as_calibrated, moved, fitted = answers(graph), list[Op](), list[str]()
        for name, op in graph.producers.items():
            if name not in network.channels or name not in ranges or name in as_calibrated:
                continue
            if network.channels[name].extent == (0, 0):
                continue
            if op.rearranges:
                moved += [] if _pads_past_its_input(network, op) else [op]
            elif is_gate(graph, name) and op.name not in network.layers:
                ranges[name] = network.channels[name].extent
            else:
                ranges[name] = self._best_range(network, name, remedies, scaled)[0]
                fitted += [name] if is_rounded(graph, name) else []
        ranges |= head_ranges(network, fitted)
        evened = scaled | {name for one in self.free for name in one.group.tensors}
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
