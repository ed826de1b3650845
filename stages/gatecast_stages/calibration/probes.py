"""Decides which extremes the graph has to compute, and derives the others."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.graph import Graph, Probe
from gatecast_stages.runner import Array

_ZERO = -1
"""The place of a constant zero, behind the values that the probes read."""


class ExtremeProbes:
    """Each reduction costs a pass over a tensor, and about half of them are known beforehand."""

    def __init__(self, graph: Graph) -> None:
        self.probes: list[Probe] = []
        places: dict[str, tuple[int, int]] = {}
        sigmoids: set[str] = set()
        for name in graph.activations:
            op = graph.producers.get(name)
            source = op.inputs[0] if op and op.inputs and op.inputs[0] in places else None
            if op and source and _moves_values(op.kind, graph, name):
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


def _moves_values(kind: str, graph: Graph, output: str) -> bool:
    """A pool's padding counts too: it is minus infinity, and must not set a range."""
    pooled = [op.kind == "pool" for op in graph.consumers[output]]
    return kind in ("reshape", "transpose") or (kind == "pad" and any(pooled) and all(pooled))
