"""Runs the search, or applies what one has chosen, as part of `quantize`."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from gatecast_stages.artifact import Signature
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Editor, Quantized, Recipe
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.options.quantize import QuantizeOptions, Recovery, Remedies
from gatecast_stages.quantization.biases import with_corrected_biases
from gatecast_stages.quantization.exclusions import must_be_integer
from gatecast_stages.quantization.recovery.bench import ModelBench
from gatecast_stages.quantization.recovery.blocks import blocks_of
from gatecast_stages.quantization.recovery.candidate import Maker, with_precisions
from gatecast_stages.quantization.recovery.judge import Judge
from gatecast_stages.quantization.recovery.network import network_of
from gatecast_stages.quantization.recovery.preference import Preference
from gatecast_stages.quantization.recovery.search import Search
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job

SAMPLES = 128


def recover(
    job: Job[QuantizeOptions],
    editor: Editor,
    recipe: Recipe,
    signature_of: Callable[[Quantized], Signature],
) -> tuple[Quantized, dict[str, JsonValue]]:
    """Writes the chosen model, and returns it with the facts of the search."""
    start, options, graph = time.monotonic(), job.options, editor.graph
    budget = options.recover or Recovery()
    pinned = budget.instead or options.remedies
    first = pinned or Remedies(fitted=not budget.speed_alone)
    fixed = must_be_integer(graph, options) | recipe.float_ops
    if first.fitted:
        judge, maker = _studied(job, editor, recipe, budget)
        blocks, gates = blocks_of(graph, fixed, maker.counts), len(maker.paid)
        bench = ModelBench(job, blocks, maker.write, signature_of, judge, maker.noise)
    else:
        corrected = with_corrected_biases(job, editor, recipe)

        def write(remedies: Remedies, path: Path) -> Quantized:
            return corrected.quantize(with_precisions(graph, recipe, remedies), path)

        blocks, gates = blocks_of(graph, fixed, {}), 0
        bench = ModelBench(job, blocks, write, signature_of)
    if pinned:
        return bench.deliver(pinned), {"remedies": _written(pinned)}
    float_bytes = max(job.model.size_bytes, 4 * sum(block.weights for block in blocks))
    search = Search(
        bench,
        blocks,
        gates,
        editor.mixes_modes,
        Preference(options.goal, budget, float_bytes),
        lambda share: time.monotonic() - start < share * options.search_seconds,
    )
    chosen = search.run(first)
    return bench.deliver(chosen.remedies), {
        "remedies": _written(chosen.remedies),
        "closer": list(map(_written, search.closer_than(chosen))),
        "faster": list(map(_written, search.faster_than(chosen))),
        "trade_offs": [
            {
                "label": one.label,
                **one.figures._asdict(),
                "closeness": 1 / (1 + one.figures.loss),
                "chosen": one is chosen,
            }
            for one in search.tried
            if math.isfinite(one.figures.ratio + one.figures.loss)
        ],
    }


def _studied(
    job: Job[QuantizeOptions], editor: Editor, recipe: Recipe, budget: Recovery
) -> tuple[Judge, Maker]:
    """Runs the float model on the search's samples, and works out the remedies that suit it."""
    assert job.feed
    runner, name = resolve(format_named(job.model.format).runner), job.destination.name
    standard = Standard(job.model, job.feed, budget, all_kinds())
    judge = Judge(runner, job.model.path, standard, Samples(job.feed).for_search(SAMPLES))
    observe = partial(judge.observe, editor, job.scratch / f"surveyed-{name}")
    maker = Maker(editor, network_of(editor, observe, job.options), recipe)
    maker.drop_inexact(judge.is_exact, job.scratch / f"exact-{name}")
    return judge, maker


def _written(remedies: Remedies) -> JsonValue:
    return remedies.model_dump(mode="json", exclude_defaults=True)
