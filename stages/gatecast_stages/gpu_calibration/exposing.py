"""The first step of calibration in batches: makes outputs of the activations that are needed.

Reductions come later, in ONNX, where each can be kept apart for every sample of a batch.
"""

import numpy as np
from pydantic import TypeAdapter

from gatecast_stages.calibration.probes import ExtremeProbes
from gatecast_stages.calibration.stage import editor_of, samples_of
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Graph, Probe
from gatecast_stages.inference.encoding import encode
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.stage import Job

GRAPH, GRAPH_JSON = "graph.json", TypeAdapter(Graph)
REFERENCE = "reference.npy"
"""The first sample's extremes on the model's own runtime. No gate sees the steps in between."""


def run(job: Job[CalibrateOptions]) -> None:
    editor, folder = editor_of(job.model), job.destination.parent
    format, plan = format_named(job.model.format), ExtremeProbes(editor.graph)
    probes = [Probe(name, "values") for name in exposed(editor.graph)]
    editor.instrument(probes, folder / format.filename)
    (folder / GRAPH).write_bytes(GRAPH_JSON.dump_json(editor.graph))
    runner = editor.probed(plan.probes, resolve(format.runner), job.scratch / format.filename)
    first = encode(next(iter(samples_of(job))).load(), job.model.signature.inputs)
    np.save(folder / REFERENCE, plan.extremes(runner.run(first)))


def exposed(graph: Graph) -> list[str]:
    """The tensors that the outputs stand for, in order."""
    read = dict.fromkeys(probe.tensor for probe in ExtremeProbes(graph).probes)
    return [name for name in read if name not in graph.inputs]
