"""Reads thousands of probes through a few outputs.

In each call, ONNX Runtime 1.32 searches the list of outputs once for every tensor.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.nodes import producer_of, rank_of
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array

MANY = 1000
"""With fewer outputs than this, the search costs too little to matter."""
_PER_OUTPUT = 64


class JoinedProbesRunner(OnnxRunner):
    """Gives one array for each output that `model` had. It changes `model`."""

    def __init__(self, path: Path, model: ir.Model) -> None:
        self._count = len(model.graph.outputs)
        self._places = _join(model) if self._count >= MANY else [[n] for n in range(self._count)]
        super().__init__(path, RuntimeSettings(), ir.to_proto(model).SerializeToString())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        found: dict[int, Array] = {}
        for places, output in zip(self._places, super().run(inputs), strict=True):
            found.update(zip(places, output.ravel() if places[1:] else [output], strict=True))
        return [found[place] for place in range(self._count)]


def _join(model: ir.Model) -> list[list[int]]:
    """Returns, for each new output, the places of the old ones that it holds."""
    outputs, by_rank = list(model.graph.outputs), defaultdict(list)
    for place, value in enumerate(outputs):
        node = producer_of(value)
        has_axes = len(node.inputs) > 1 or "axes" in node.attributes
        whole = node.op_type.startswith("Reduce") and not has_axes
        by_rank[rank_of(node.inputs[0]) if whole else None].append(place)
    groups = [
        places[start : start + (_PER_OUTPUT if rank else 1)]
        for rank, places in by_rank.items()
        for start in range(0, len(places), _PER_OUTPUT if rank else 1)
    ]
    model.graph.outputs.clear()
    for places in reversed(groups):  # The runtime works through a graph's leaves from the last.
        parts = [outputs[place] for place in places]
        if parts[1:]:
            for part in parts:
                producer_of(part).attributes["keepdims"] = ir.AttrInt64("keepdims", 1)
            joined = Tape(model, name=str(parts[0].name))("Concat", *parts, axis=0)
            joined.type, parts = parts[0].type, [joined]
        model.graph.outputs.extend(parts)
    return groups[::-1]
