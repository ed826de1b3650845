"""Decides what the graph has to compute about its activations, and derives the rest.

A min and a max reduction go behind each tensor, inside the graph, so that the model stays on its
runtime's fast kernels.
"""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from gatecast_stages.calibration.statistics import Binned, bins_of
from gatecast_stages.graph import Graph, Op, Probe
from gatecast_stages.runner import Array

VALUES_PER_SAMPLE = 4096
"""How many of a tensor's values, at most, a sample adds to its histogram."""
_ZERO = -1
"""The place of a constant zero, behind the values that the probes read."""


class ExtremeProbes:
    """Reads each activation's extremes. Half are derived, since a reduction costs a pass."""

    def __init__(self, *graphs: Graph) -> None:
        self.probes: list[Probe] = []
        places: dict[str, tuple[int, int]] = {}
        sigmoids: set[str] = set()
        for graph, name in ((one, name) for one in graphs for name in one.activations):
            op = graph.producers.get(name)
            source = op.inputs[0] if op and op.inputs and op.inputs[0] in places else None
            if op and source and _moves_values(op, graph):
                places[name] = places[source]
                if source in sigmoids:
                    sigmoids.add(name)
            elif op and source and op.kind == "sigmoid" and source not in sigmoids:
                places[name] = places[source]
                sigmoids.add(name)
            else:
                low = _ZERO if op and op.non_negative else self._add(Probe(name, "min"))
                places[name] = (low, self._add(Probe(name, "max")))
        self._places = np.array(list(places.values()), np.intp).reshape(-1, 2)
        self._sigmoids = np.array([name in sigmoids for name in places], bool)

    def extremes(self, outputs: Sequence[Array]) -> Array:
        """The lowest and highest value of each activation, from one run's outputs."""
        extremes: Array = np.array([*outputs, 0], np.float32)[self._places]
        extremes[self._sigmoids] = 0.5 + 0.5 * np.tanh(0.5 * extremes[self._sigmoids])
        return extremes

    def _add(self, probe: Probe) -> int:
        self.probes.append(probe)
        return len(self.probes) - 1


class ValueProbes:
    """Reads an evenly spread part of each tensor, for its histogram."""

    def __init__(self, graph: Graph) -> None:
        self.probes: list[Probe] = []
        places: dict[str, int | None] = {}
        for name in graph.activations:
            op = graph.producers.get(name)
            if op and op.inputs and op.inputs[0] in places and _moves_values(op, graph):
                places[name] = places[op.inputs[0]]
            elif op and op.kind == "sigmoid":
                places[name] = None  # It is bounded, so it has no outliers to clip.
            else:
                size = math.prod(dim or 1 for dim in graph.tensors[name].shape or ())
                places[name] = len(self.probes)
                self.probes.append(Probe(name, "values", stride=_stride(size)))
        self._places = list(places.values())

    def binned(self, outputs: Sequence[Array], strided: bool) -> list[Binned | None]:
        """Bin each activation's values. `strided` says whether the graph has applied the
        strides."""
        found = []
        for probe, output in zip(self.probes, outputs, strict=True):
            values = output.reshape(-1)[:: 1 if strided else probe.stride]
            more = _stride(values.size)  # Above 1 where a free dimension hid the size.
            found.append((bins_of(values[::more]), probe.stride * more))
        return [None if place is None else found[place] for place in self._places]


def _stride(size: int) -> int:
    """Choose a stride prime to the size, so that it is never in step with channels or rows."""
    least = -(-size // VALUES_PER_SAMPLE)
    return next(stride for stride in count(max(least, 1)) if math.gcd(stride, size) == 1)


def _moves_values(op: Op, graph: Graph) -> bool:
    """Whether an op keeps its input's range. Padding with zeros does, since every range holds zero.
    So does a pool's padding, which is minus infinity and must not set a range."""
    if op.kind != "pad":
        return op.kind in ("reshape", "transpose")
    readers = {reader.kind for reader in graph.consumers[op.outputs[0]]}
    names_no_value = len(op.inputs) == 2
    return names_no_value or readers == {"pool"}
