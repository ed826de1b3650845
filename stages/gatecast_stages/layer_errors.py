"""Follows the error through two models of one format, layer by layer."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.encoding import encode
from gatecast_stages.graph import Graph
from gatecast_stages.measurements import LayerError, RuntimeSettings
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.stream import Samples

SAMPLES = 8
WORST_DB = -20.0


def measure(
    baseline: Artifact, candidate: Artifact, feed: Feed, clean_db: float
) -> list[LayerError]:
    """For the baseline's layers whose output the candidate still has under the same name."""
    format, models = format_named(baseline.format), (baseline, candidate)
    runners = [resolve(format.runner)(model.path, RuntimeSettings()) for model in models]
    signal, noise = defaultdict[str, float](float), defaultdict[str, float](float)
    for entry in Samples(feed).for_search(SAMPLES):
        sample = entry.load()
        expected, found = (
            runner.tensors(encode(sample, model.signature.inputs))
            for runner, model in zip(runners, models, strict=True)
        )
        for name in expected.keys() & found.keys():
            if expected[name].shape == found[name].shape:
                usable = np.isfinite(expected[name])
                one = expected[name][usable].astype(np.float64)
                signal[name] += float(one @ one)
                noise[name] += float(np.square(one - found[name][usable]).sum())
    sqnr = {name: _decibels(signal[name], noise[name], clean_db) for name in signal}
    return blame(resolve(str(format.editor))(baseline.path).graph, sqnr, clean_db)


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


def _decibels(signal: float, noise: float, ceiling: float) -> float:
    if noise == 0:
        return ceiling
    if signal == 0 or not math.isfinite(noise):
        return WORST_DB
    return max(WORST_DB, min(ceiling, 10 * math.log10(signal / noise)))
