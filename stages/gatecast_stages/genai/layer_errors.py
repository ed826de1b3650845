"""Follows the error through each graph of two folders, layer by layer."""

from gatecast_stages.artifact import Artifact
from gatecast_stages.genai.feeds import graph_feeds
from gatecast_stages.genai.folder import Folder
from gatecast_stages.graph import WEIGHTED, Graph
from gatecast_stages.measuring.layer_errors import errors_in
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import LayerError, RuntimeSettings
from gatecast_stages.onnx.model import graph_of, read
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples

_SAMPLES = 2
"""Every activation of both models is held at once, and each sample has many tokens."""


def measure(
    baseline: Artifact, candidate: Artifact, feed: Feed, clean_db: float, lossy: bool
) -> list[LayerError]:
    """Gives each pair of graphs the same inputs, so that no graph is blamed for another's error."""
    folders, errors = [Folder(model.path) for model in (baseline, candidate)], []
    samples = [entry.load() for entry in Samples(feed).for_search(_SAMPLES)]
    for part, path in folders[0].graphs.items():
        one, other = (OnnxRunner(folder.graphs[part], RuntimeSettings()) for folder in folders)
        inputs = ([*named.values()] for named in graph_feeds(folders[0], part, samples))
        pairs = ([_rows(side.tensors(arrays)) for side in (one, other)] for arrays in inputs)
        graph = graph_of(read(path))
        prefix = f"{part}: " if len(folders[0].graphs) > 1 else ""
        for error in _charged_to_weights(graph, errors_in(graph, pairs, clean_db, lossy, -1)):
            errors.append(error.model_copy(update={"name": prefix + error.name}))
    return errors


def _rows(tensors: dict[str, Array]) -> dict[str, Array]:
    """Gives each token a row, so that a channel which a quantizer has rescaled is seen as such."""
    return {name: array[0] if array.ndim == 3 else array for name, array in tensors.items()}


def _charged_to_weights(graph: Graph, errors: list[LayerError]) -> list[LayerError]:
    """Charges what attention and norms lose to the layer that feeds them, since it has the bits."""
    measured, charged = {error.name: error for error in errors}, dict[str, LayerError]()
    blamed: dict[str, str] = {}
    for op in (op for op in graph.ops if op.name in measured):
        error = measured[op.name]
        feeders = [graph.producers[name] for name in op.inputs if name in graph.producers]
        known = [feeder.name for feeder in feeders if feeder.name in blamed]
        if not known and (table := next((f for f in feeders if f.type == "Gather"), None)):
            # A quantized table's output may have another name, and so no figure of its own.
            error = error.model_copy(update={"name": table.name, "type": table.type})
        if op.kind in WEIGHTED or not known:
            blamed[op.name], charged[op.name] = op.name, error
        else:
            layer = blamed[op.name] = blamed[min(known, key=lambda name: measured[name].sqnr_db)]
            if (further := charged[layer].sqnr_db - error.sqnr_db) > 0:
                lost = {"lost_db": charged[layer].lost_db + further, "sqnr_db": error.sqnr_db}
                charged[layer] = charged[layer].model_copy(update=lost)
    return list(charged.values())
