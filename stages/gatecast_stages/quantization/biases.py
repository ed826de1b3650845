"""Corrects a static model's biases for the rounding of its weights, from a few samples."""

import numpy as np

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import WEIGHTED, Editor, Graph, Layer, Op, Probe, Recipe
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.parallel import map_in_threads, map_with_runners
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.weights import rounded_layer
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job

SAMPLES = 6
"""More gain nothing, since every pixel of a sample counts towards the mean."""
MAX_BYTES = 500_000_000
"""A larger model is left as it is, since this holds the weights in memory several times over."""


def with_corrected_biases(job: Job[QuantizeOptions], editor: Editor, recipe: Recipe) -> Editor:
    graph = editor.graph
    if job.model.size_bytes > MAX_BYTES:
        return editor
    weighted = (op for op in graph.ops if op.kind in WEIGHTED and op.inputs[0] in recipe.ranges)
    rounded = (op for op in weighted if op.name not in recipe.float_ops and _suits(graph, op))
    layers = {op: layer for op in rounded if (layer := editor.layer(op))}
    if not layers:
        return editor
    means = _channel_means(job, editor, list(dict.fromkeys(op.inputs[0] for op in layers)))

    def corrected(op: Op) -> tuple[str, Layer]:
        # Values past the range never reach the weights. An empty tensor has no mean.
        mean = np.nan_to_num(means[op.inputs[0]]).clip(*recipe.ranges[op.inputs[0]])
        return op.name, rounded_layer(op, layers[op], editor.weight_levels(op, job.options), mean)

    return editor.edited(dict(map_in_threads(corrected, layers)), ())


def _suits(graph: Graph, op: Op) -> bool:
    """Whether an op has channels and weights of its own. Correcting would copy shared ones."""
    has_channels = len(graph.tensors[op.inputs[0]].shape or ()) in (2, 4)  # Of any size.
    return has_channels and len(graph.consumers[op.inputs[1]]) == 1


def _channel_means(job: Job[QuantizeOptions], editor: Editor, names: list[str]) -> dict[str, Array]:
    assert job.feed
    probes = [Probe(name, "mean", per_channel=True) for name in names]
    format = format_named(job.model.format)
    rows = map_with_runners(
        lambda runner, entry: runner.run(encode(entry.load(), job.model.signature.inputs)),
        editor.probed(probes, resolve(format.runner), job.scratch / f"means-{format.filename}"),
        Samples(job.feed).for_search(SAMPLES),
    )
    columns = zip(*rows, strict=True)
    return {name: np.mean(column, axis=0) for name, column in zip(names, columns, strict=True)}
