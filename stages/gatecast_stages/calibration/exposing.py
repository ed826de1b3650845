"""The first step of calibration in batches: makes outputs of the activations that are needed.

Reductions come later, in ONNX, where each can be kept apart for every sample of a batch.
"""

from pathlib import Path

from pydantic import TypeAdapter

from gatecast_stages.calibration.probes import ExtremeProbes
from gatecast_stages.calibration.stage import editor_of
from gatecast_stages.catalog import format_named
from gatecast_stages.graph import Graph, Probe
from gatecast_stages.options import Options
from gatecast_stages.stage import Job

GRAPH = "graph.json"


def run(job: Job[Options]) -> None:
    editor, folder = editor_of(job.model), job.destination.parent
    probes = [Probe(name, "values") for name in exposed(editor.graph)]
    editor.instrument(probes, folder / format_named(job.model.format).filename)
    (folder / GRAPH).write_bytes(TypeAdapter(Graph).dump_json(editor.graph))


def exposed(graph: Graph) -> list[str]:
    """The tensors that the outputs stand for, in order."""
    read = dict.fromkeys(probe.tensor for probe in ExtremeProbes(graph).probes)
    return [name for name in read if name not in graph.inputs]


def read_graph(folder: Path) -> Graph:
    return TypeAdapter(Graph).validate_json((folder / GRAPH).read_bytes())
