"""Narrows a quantized model's failure to load or run down to some ops, by halving."""

import multiprocessing
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gatecast_stages.graph import Editor, Op, Recipe
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_runner, own_place
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.recovery.sifting import sifted
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job

_SAMPLES = 256
_MAX_CHECKS = 80
_MAX_ROUNDS = 3
"""Another op may fail on another sample."""


def failing_ops(job: Job[QuantizeOptions], editor: Editor, recipe: Recipe) -> list[Op]:
    """Finds the ops that have to stay in float. There are none where float does not help."""
    assert job.feed
    samples = Samples(job.feed)
    entries = [*samples.held_aside(_SAMPLES), *samples.for_search(_SAMPLES)]
    ops = kept = [op for op in editor.graph.ops if op.name not in recipe.float_ops]
    telling: list[Entry] = []

    def failure(quantized: list[Op], on: Sequence[Entry]) -> Entry | None:
        others = {op.name for op in ops} - {op.name for op in quantized}
        return _failure(job, editor, replace(recipe, float_ops=recipe.float_ops | others), on)

    for _ in range(_MAX_ROUNDS):
        if not (entry := failure(kept, entries)) or failure([], [entry]):
            break
        telling.append(entry)
        kept = sifted(kept, lambda some: not failure(some, telling), _MAX_CHECKS)
    sound = {op.name for op in kept}
    return [op for op in ops if op.name not in sound]


def _failure(
    job: Job[QuantizeOptions], editor: Editor, recipe: Recipe, entries: Sequence[Entry]
) -> Entry | None:
    """Gives the sample that the model fails on. It runs in a child, which a kernel may end."""
    context = multiprocessing.get_context("fork")
    reached = context.RawValue("i", 0)

    def attempt(path: Path) -> None:
        options = recipe.options.model_copy(update={"io": "float"})
        editor.quantize(replace(recipe, options=options), path)
        runner = open_runner(own_place(job.model), path)
        for number, entry in enumerate(entries):
            reached.value = number
            runner.run(encode(entry.load(), job.model.signature.inputs))

    with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
        child = context.Process(target=attempt, args=[Path(folder, job.destination.name)])
        child.start()
        child.join()
    return entries[reached.value] if child.exitcode else None
