"""Follows the error through two models of one format, layer by layer."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from gatecast_stages.artifact import Artifact
from gatecast_stages.graph import WEIGHTED, Graph, Op
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_editor, open_runner, own_place
from gatecast_stages.measuring.repeatability import drawing, same
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import INPUT, LayerError, Place
from gatecast_stages.quantization.recovery.activation_limits import useful_interval
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples

SAMPLES = 8
WORST_DB = -20.0
_PICKS = re.compile("slice|split|unpack|squeeze", re.I)


def measure(
    baseline: Artifact,
    candidate: Artifact,
    feed: Feed,
    clean_db: float,
    lossy: bool,
    place: Place | None = None,
) -> list[LayerError]:
    """Gives the error of each layer whose output the candidate still has under the same name."""
    models, editor = (baseline, candidate), open_editor(baseline)
    runners = [open_runner(place or own_place(baseline), model.path) for model in models]

    def tensors(sample: list[Array]) -> Iterator[Mapping[str, Array]]:
        for runner, model in zip(runners, models, strict=True):
            inputs = encode(sample, model.signature.inputs)
            found = runner.tensors(inputs)
            if model is baseline and drawing(model.ops):
                # Noise that the model then scales to nothing is no error.
                again = runner.tensors(inputs)
                found = {name: array for name, array in found.items() if same(array, again[name])}
            yield found

    pairs = (tensors(entry.load()) for entry in Samples(feed).for_search(SAMPLES))
    errors = errors_in(editor.graph, pairs, clean_db, lossy, editor.channel_axis)
    if not lossy:
        return errors
    everywhere = _rounds_activations(open_editor(candidate).graph)
    return (charged_to_origins if everywhere else charged_to_weights)(editor.graph, errors)


def errors_in(
    graph: Graph,
    pairs: Iterable[Iterable[Mapping[str, Array]]],
    clean_db: float,
    lossy: bool,
    channel_axis: int | None = None,
) -> list[LayerError]:
    """Compares two models' activations, of which `pairs` has both for each sample.

    Repairs for quantization rescale and append channels, and clip what the next op ignores. None
    of that changes the result, so in a `lossy` comparison none of it counts as error."""
    sums: dict[str, Array] = {}
    sigmoids = [op for op in graph.ops if op.kind == "sigmoid"]
    squashed: dict[str, Array] = {}
    for expected, found in pairs:
        for op in (op for op in sigmoids if op.inputs[0] in expected.keys() & found.keys()):
            one, other = ((1 + np.tanh(side[op.inputs[0]] / 2)) / 2 for side in (expected, found))
            if (products := channel_products(one, other, None)) is not None:
                squashed[op.name] = squashed.get(op.name, 0) + products
        for name in expected.keys() & found.keys() & graph.tensors.keys():
            pair = [expected[name], found[name]]
            if lossy:
                pair = [np.clip(array, *useful_interval(graph, name)) for array in pair]
            by_channel = lossy and name not in graph.outputs and pair[0].ndim in (2, 4)
            products = channel_products(pair[0], pair[1], channel_axis if by_channel else None)
            if products is not None and products.shape == sums.get(name, products).shape:
                sums[name] = sums.get(name, 0) + products
    sqnr = {
        name: min(clean_db, decibels(products, rescaled=lossy and name not in graph.outputs))
        for name, products in sums.items()
    }
    inherited = {name: decibels(products, rescaled=False) for name, products in squashed.items()}
    return blame(graph, sqnr, clean_db, inherited)


def channel_products(expected: Array, found: Array, axis: int | None) -> Array | None:
    """The sums of e * e, e * f and f * f in each channel. None where the shapes do not agree."""
    if expected.ndim != found.ndim or not expected.size:
        return None
    one, other = (x[None] if axis is None else np.moveaxis(x, axis, 0) for x in (expected, found))
    if (other := other[: len(one)]).shape != one.shape:
        return None
    usable = np.isfinite(one)
    e, f = (np.where(usable, x, 0).reshape(len(one), -1).astype(np.float64) for x in (one, other))
    return np.stack([(a * b).sum(axis=1) for a, b in ((e, e), (e, f), (f, f))])


def decibels(products: Array, rescaled: bool) -> float:
    """With `rescaled`, each channel is first given the positive factor that fits it best."""
    if not np.isfinite(products).all():
        return WORST_DB
    ee, ef, ff = products
    factor = np.divide(ef, ff, out=np.ones_like(ef), where=(ef > 0) & rescaled)
    signal, noise = ee.sum(), (ee - 2 * factor * ef + factor**2 * ff).sum()
    if noise <= 0:
        return math.inf
    return max(WORST_DB, 10 * math.log10(signal / noise)) if signal else WORST_DB


def blame(
    graph: Graph, sqnr: Mapping[str, float], clean_db: float, inherited: Mapping[str, float]
) -> list[LayerError]:
    """A layer is charged with the decibels between its worst input and its output. Above
    `clean_db` all is equally clean, or the first layer to round at all would get the blame.

    A sigmoid turns a faint error in large logits into a loud one in small scores, and adds none by
    that. `inherited` has what an exact one would make of its input, and it is charged from there.
    """
    level: dict[str, float] = {}
    errors = []
    for op in graph.ops:
        arriving = min((level.get(name, clean_db) for name in op.inputs), default=clean_db)
        arriving = min(arriving, inherited.get(op.name, arriving))
        level |= {name: sqnr.get(name, arriving) for name in op.outputs}
        if measured := [sqnr[name] for name in op.outputs if name in sqnr]:
            worst = min(measured)
            errors.append(
                LayerError(name=op.name, type=op.type, sqnr_db=worst, lost_db=arriving - worst)
            )
    return errors


def charged_to_origins(graph: Graph, errors: list[LayerError]) -> list[LayerError]:
    """An op that only moves values, or is fused into the one before, rounds nothing. What shows
    there is charged to the op or the input that chose the range."""
    ops, measured = {op.name: op for op in graph.ops}, {error.name for error in errors}

    def origin(op: Op) -> dict[str, str]:
        before = graph.producers.get(source := next(iter(op.inputs), ""))
        activation = op.kind == "relu" or op.type == "Clip"
        moves = op.rearranges or _PICKS.search(op.type)
        if before and (moves or (activation and before.name not in measured)):
            return origin(before)
        from_input = moves and source in graph.inputs
        return {"name": source, "type": INPUT} if from_input else {"name": op.name, "type": op.type}

    charged: dict[str, LayerError] = {}
    for error in (error.model_copy(update=origin(ops[error.name])) for error in errors):
        charged[error.name] = max(charged.get(error.name, error), error, key=lambda e: e.lost_db)
    return list(charged.values())


def charged_to_weights(graph: Graph, errors: list[LayerError]) -> list[LayerError]:
    """Charges what a float op loses to the layer that feeds it, since that one has the bits."""
    measured, charged = {error.name: error for error in errors}, dict[str, LayerError]()
    blamed: dict[str, str] = {}
    upstream: dict[str, set[str]] = {}  # The nearest ops with a figure, past masks and indices.
    for op in graph.ops:
        feeders = [graph.producers[name] for name in op.inputs if name in graph.producers]
        known = sorted({name for feeder in feeders for name in upstream[feeder.name]})
        table = next((f for f in feeders if _is_table(graph, f) and f.name not in measured), None)
        upstream[op.name] = {op.name} if op.name in measured else set(known)
        if not (error := measured.get(op.name)):
            continue
        if table and not any(feeder.name in measured for feeder in feeders):
            # A quantized table's output may have another name, and so no figure of its own.
            error = error.model_copy(update={"name": table.name, "type": table.type})
        if op.kind in WEIGHTED or not known or error.name != op.name:
            blamed[op.name], charged[op.name] = op.name, error
        else:
            layer = blamed[op.name] = blamed[min(known, key=lambda name: measured[name].sqnr_db)]
            if (further := charged[layer].sqnr_db - error.sqnr_db) > 0:
                lost = {"lost_db": charged[layer].lost_db + further, "sqnr_db": error.sqnr_db}
                charged[layer] = charged[layer].model_copy(update=lost)
    return list(charged.values())


def _is_table(graph: Graph, op: Op) -> bool:
    if op.type != "Gather" or op.inputs[0] in graph.varying:
        return False
    return graph.tensors[op.inputs[0]].dtype.startswith("float")


def _rounds_activations(graph: Graph) -> bool:
    """Whether an op without weights can add an error. If not, it only magnifies what it gets."""
    static = any(op.kind == "quantize" and not op.type.startswith("Dynamic") for op in graph.ops)
    types = {tensor.dtype for name, tensor in graph.tensors.items() if name in graph.varying}
    return static or not types.isdisjoint(("float16", "int8", "int16"))
