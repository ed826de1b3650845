"""Follows the error through two models of one format, layer by layer."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from gatecast_stages.artifact import Artifact
from gatecast_stages.graph import Graph
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_editor, open_runner, own_place
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import LayerError, Place
from gatecast_stages.quantization.recovery.activation_limits import useful_interval
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples

SAMPLES = 8
WORST_DB = -20.0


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
            yield runner.tensors(encode(sample, model.signature.inputs))

    pairs = (tensors(entry.load()) for entry in Samples(feed).for_search(SAMPLES))
    return errors_in(editor.graph, pairs, clean_db, lossy, editor.channel_axis)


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
    for expected, found in pairs:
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
    return blame(graph, sqnr, clean_db)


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


def blame(graph: Graph, sqnr: Mapping[str, float], clean_db: float) -> list[LayerError]:
    """A layer is charged with the decibels between its worst input and its output. Above
    `clean_db` all is equally clean, or the first layer to round at all would get the blame."""
    level: dict[str, float] = {}
    errors = []
    for op in graph.ops:
        arriving = min((level.get(name, clean_db) for name in op.inputs), default=clean_db)
        level |= {name: sqnr.get(name, arriving) for name in op.outputs}
        if measured := [sqnr[name] for name in op.outputs if name in sqnr]:
            worst = min(measured)
            errors.append(
                LayerError(name=op.name, type=op.type, sqnr_db=worst, lost_db=arriving - worst)
            )
    return errors
