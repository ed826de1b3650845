"""x @ W -> (x / s) @ (s * W), with one s for each channel of x.

A few of a transformer's channels are tens of times as large as the rest, and one 8-bit range for
them all leaves the rest few levels. Weights can take up the difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from gatecast_stages.inference.encoding import encode
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.attention import SmoothingOptions
from gatecast_stages.onnx.model import add_constant, write
from gatecast_stages.onnx.nodes import array_of, constant_of, data_readers, input_of
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.onnx.tape import Tape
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


def run(job: Job[SmoothingOptions]) -> Product:
    return rewrite(job, partial(_smooth_all, job))


def _smooth_all(job: Job[SmoothingOptions], model: ir.Model) -> int:
    groups: dict[ir.Value, list[ir.Node]] = {}
    for node in model.graph:
        weights = constant_of(node.inputs[1]) if node.op_type == "MatMul" else None
        if weights is not None and len(weights.shape) == 2 and weights.dtype == ir.DataType.FLOAT:
            groups.setdefault(input_of(node, 0), []).append(node)
    measured = _measure(job, model, list(groups)) if groups else []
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


def _measure(job: Job[SmoothingOptions], model: ir.Model, values: list[ir.Value]) -> list[Channels]:
    assert job.feed
    own = len(model.graph.outputs)
    model.graph.outputs.extend(value for value in values if not value.is_graph_output())
    places = [list(model.graph.outputs).index(value) for value in values]
    write(model, path := job.scratch / job.destination.name)
    while len(model.graph.outputs) > own:
        model.graph.outputs.pop()
    runner = OnnxRunner(path, RuntimeSettings())
    sizes = dict.fromkeys(job.model.signature.free_dims, 32) | {"batch": 1}
    sizes |= next(iter(job.feed.survey.sizes), {})
    entries = Samples(job.feed.model_copy(update={"dims": sizes})).for_search(SAMPLES)
    found: list[list[tuple[Array, Array]]] = [[] for _ in values]
    for done, entry in enumerate(entries, 1):
        outputs = runner.run(encode(entry.load(), job.model.signature.inputs))
        for seen, place in zip(found, places, strict=True):
            rows = outputs[place].reshape(-1, outputs[place].shape[-1])
            seen.append((np.abs(rows).max(axis=0), np.square(rows).mean(axis=0)))
        job.progress(done, len(entries))
    return [Channels(np.max(seen, axis=0)[0], np.mean(seen, axis=0)[1]) for seen in found]


def _smooth(model: ir.Model, x: ir.Value, nodes: Sequence[ir.Node], channels: Channels) -> bool:
    if not np.isfinite(channels.power).all():
        return False
    scales, gain = best_scales(channels, np.hstack([array_of(node, 1) for node in nodes]))
    norm = x.producer()
    alone = set(data_readers(x)) == set(nodes) and not x.is_graph_output()
    foldable = norm and _is_norm(norm) and alone
    if gain <= (1 if foldable else WORTH_AN_OP):
        return False
    if norm and foldable:
        for index in range(1, len(norm.inputs)):
            _set_array(model, norm, index, array_of(norm, index) / scales)
    else:
        scaled = Tape(model, nodes[0])("Mul", x, (1 / scales).astype(np.float32))
        scaled.type, scaled.shape = x.type, x.shape
        for node in nodes:
            node.replace_input_with(0, scaled)
    for node in nodes:
        _set_array(model, node, 1, array_of(node, 1) * scales[:, None])
    return True


def _is_norm(node: ir.Node) -> bool:
    constants = all(constant_of(value) is not None for value in node.inputs[1:])
    return node.op_type == "LayerNormalization" and constants


def _set_array(model: ir.Model, node: ir.Node, index: int, array: Array) -> None:
    """Replace an input with a new constant, since other nodes may read the old one."""
    name = f"{input_of(node, index).name}_smoothed"
    node.replace_input_with(index, add_constant(model, name, array.astype(np.float32)))
