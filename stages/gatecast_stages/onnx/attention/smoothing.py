"""x @ W -> (x / s) @ (s * W), with one s for each channel of x.

A few of a transformer's channels are tens of times as large as the rest, and one 8-bit range for
them all leaves the rest few levels. Weights can take up the difference.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from gatecast_stages.inference.encoding import encode
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.input_scales import divide_input, scales_for_free, set_constant
from gatecast_stages.onnx.model import write
from gatecast_stages.onnx.nodes import array_of, constant_of, input_of
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.options import SampledOptions
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product

SAMPLES = 8
STRENGTHS = (0.25, 0.4, 0.5, 0.6, 0.75, 0.9)
QUIET = 0.9
"""The share of channels that are all taken to be as loud as the loudest of them."""
WORTH_AN_OP = 2.0
"""By how much the expected squared error must fall, where the scaling cannot be folded away."""


@dataclass(frozen=True)
class Channels:
    peak: Array
    """Each channel's largest magnitude."""
    power: Array
    """Each channel's mean square."""


def run(job: Job[SampledOptions]) -> Product:
    return rewrite(job, partial(_smooth_all, job))


def _smooth_all(job: Job[SampledOptions], model: ir.Model) -> int:
    return smooth(model, _inputs(job), job.scratch / job.destination.name)


def _inputs(job: Job[SampledOptions]) -> Iterator[Sequence[Array]]:
    assert job.feed
    sizes = dict.fromkeys(job.model.signature.free_dims, 32) | {"batch": 1}
    sizes |= next(iter(job.feed.survey.sizes), {})
    entries = Samples(job.feed.model_copy(update={"dims": sizes})).for_search(SAMPLES)
    for done, entry in enumerate(entries, 1):
        yield encode(entry.load(), job.model.signature.inputs)
        job.progress(done, len(entries))


def smooth(model: ir.Model, samples: Iterable[Sequence[Array]], spare: Path) -> int:
    """Works in place, and counts the tensors that it scaled. It writes a copy to `spare`."""
    groups: dict[ir.Value, list[ir.Node]] = {}
    for node in model.graph:
        weights = constant_of(node.inputs[1]) if node.op_type == "MatMul" else None
        if weights is not None and len(weights.shape) == 2 and weights.dtype == ir.DataType.FLOAT:
            groups.setdefault(input_of(node, 0), []).append(node)
    measured = _measure(model, list(groups), samples, spare) if groups else []
    pairs = zip(groups.items(), measured, strict=True)
    return sum(_smooth(model, x, nodes, channels) for (x, nodes), channels in pairs)


def best_scales(channels: Channels, weights: Array) -> tuple[Array, float]:
    """The scales with the least expected error, and how many times smaller that is."""
    rows, energy = np.abs(weights).max(axis=1), np.square(weights).sum(axis=1)

    def error(scales: Array) -> float:
        """The squared error from rounding the input to 8 bits and each column to 7."""
        step = (channels.peak / scales).max() / 127
        steps = np.abs(weights * scales[:, None]).max(axis=0) / 63
        return float(step**2 * energy @ scales**2 + (steps @ steps) * channels.power @ scales**-2)

    # A channel that was quiet on a few samples may be loud on the next, so none is raised far.
    peak = np.maximum(channels.peak, np.quantile(channels.peak, QUIET) + 1e-12)
    rows = np.maximum(rows, 0.1 * np.median(rows) + 1e-12)
    ones = np.ones_like(peak)
    best = min([ones, *(peak**s / rows ** (1 - s) for s in STRENGTHS)], key=error)
    return best, error(ones) / (error(best) or 1)


def _measure(
    model: ir.Model, values: list[ir.Value], samples: Iterable[Sequence[Array]], path: Path
) -> list[Channels]:
    own = len(model.graph.outputs)
    model.graph.outputs.extend(value for value in values if not value.is_graph_output())
    places = [list(model.graph.outputs).index(value) for value in values]
    write(model.clone(), path)
    while len(model.graph.outputs) > own:
        model.graph.outputs.pop()
    runner = OnnxRunner(path, RuntimeSettings())
    found: list[list[tuple[Array, Array]]] = [[] for _ in values]
    for outputs in map(runner.run, samples):
        for seen, place in zip(found, places, strict=True):
            rows = outputs[place].reshape(-1, outputs[place].shape[-1])
            seen.append((np.abs(rows).max(axis=0), np.square(rows).mean(axis=0)))
    return [Channels(np.max(seen, axis=0)[0], np.mean(seen, axis=0)[1]) for seen in found]


def _smooth(model: ir.Model, x: ir.Value, nodes: Sequence[ir.Node], channels: Channels) -> bool:
    if not np.isfinite(channels.power).all():
        return False
    scales, gain = best_scales(channels, np.hstack([array_of(node, 1) for node in nodes]))
    if gain <= (1 if scales_for_free(x, nodes) else WORTH_AN_OP):
        return False
    divide_input(model, x, nodes, scales)
    for node in nodes:
        set_constant(model, node, 1, array_of(node, 1) * scales[:, None])
    return True
