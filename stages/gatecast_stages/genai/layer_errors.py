"""Follows the error through each graph of two folders, layer by layer."""

from gatecast_stages.artifact import Artifact
from gatecast_stages.genai.feeds import graph_feeds
from gatecast_stages.genai.folder import Folder
from gatecast_stages.measuring.layer_errors import charged_to_weights, errors_in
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
        for error in charged_to_weights(graph, errors_in(graph, pairs, clean_db, lossy, -1)):
            errors.append(error.model_copy(update={"name": prefix + error.name}))
    return errors


def _rows(tensors: dict[str, Array]) -> dict[str, Array]:
    """Gives each token a row, so that a channel which a quantizer has rescaled is seen as such."""
    return {name: array[0] if array.ndim == 3 else array for name, array in tensors.items()}
