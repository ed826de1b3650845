"""Finds the branches that all calibration samples take."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.inference.encoding import encode
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.model import write
from gatecast_stages.onnx.nodes import input_of
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job

_OTHER_BATCH = 3


def usual_conditions(
    job: Job[Any], model: ir.Model, wanted: Callable[[], Sequence[ir.Node]]
) -> Iterator[tuple[ir.Node, bool]]:
    """Yields each wanted `If` whose condition never changes, with that condition.

    The caller may move a branch into the graph, and its own `If` ops then come up in turn.
    """
    seen: set[ir.Node] = set()
    # Generated inputs say nothing of real calls.
    while job.feed and job.feed.path and (nodes := [n for n in wanted() if n not in seen]):
        seen.update(nodes)
        runner = _reading_conditions(model, nodes, job.scratch / "conditions.onnx")
        for node, *found in zip(nodes, *_conditions(job, runner), strict=True):
            if len(set(found)) == 1:
                yield node, found[0]


def _conditions(job: Job[Any], runner: OnnxRunner) -> set[tuple[bool, ...]]:
    def of(entry: Entry) -> tuple[bool, ...]:
        return tuple(map(bool, runner.run(encode(entry.load(), job.model.signature.inputs))))

    assert job.feed
    samples = Samples(job.feed)
    found = set(map(of, samples))
    # Samples come one at a time, and callers may not.
    batches = (dim for spec in job.feed.inputs for dim in spec.shape[:1] if isinstance(dim, str))
    with suppress(Exception):  # The model takes no other batch. Its errors share no other base.
        found.add(of(samples.sized(dict.fromkeys(batches, _OTHER_BATCH))))
    return found


def _reading_conditions(model: ir.Model, nodes: Sequence[ir.Node], path: Path) -> OnnxRunner:
    probed = model.clone()
    copies = {node.name: node for node in probed.graph}
    probed.graph.outputs.clear()
    for node in nodes:
        output = Tape(probed, name=f"{node.name}/condition")(
            "Squeeze", input_of(copies[node.name], 0)
        )
        output.dtype = ir.DataType.BOOL
        probed.graph.outputs.append(output)
    passes.RemoveUnusedNodesPass()(probed)
    write(probed, path)
    return OnnxRunner(path, RuntimeSettings())
