"""Runs the search for accuracy, as part of `quantize`."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from gatecast_stages.artifact import Signature
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Editor, Quantized, Recipe
from gatecast_stages.quantization.options import QuantizeOptions
from gatecast_stages.recovery.candidate import Choices, Maker
from gatecast_stages.recovery.judge import Judge
from gatecast_stages.recovery.network import network_of
from gatecast_stages.recovery.search import Candidate, Search
from gatecast_stages.recovery.survey import survey
from gatecast_stages.recovery.suspects import suspects
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job

SAMPLES = 128


def recover(
    job: Job[QuantizeOptions],
    editor: Editor,
    recipe: Recipe,
    signature_of: Callable[[Quantized], Signature],
) -> tuple[Quantized, list[JsonValue]]:
    """Writes the chosen model, and returns it with the trade-offs that were measured."""
    options, name = job.options, job.destination.name
    assert options.recover and job.feed
    deadline = time.monotonic() + options.search_seconds
    runner = resolve(format_named(job.model.format).runner)
    entries = Samples(job.feed).for_search(SAMPLES)
    judge = Judge(runner, job.model.path, job.model.signature, entries, options.recover)
    channels = survey(editor, partial(judge.observe, editor, job.scratch / f"surveyed-{name}"))
    maker = Maker(editor, network_of(editor, channels, options), recipe, job.scratch)
    maker.write_float(Choices(gates=len(maker.paid)), exact := job.scratch / f"exact-{name}")
    if not judge.is_exact(exact):  # An op that is not what its kind and shapes suggest.
        maker.free, maker.paid = [], []
    made: dict[Choices, tuple[Path, Quantized]] = {}

    def measure(label: str, choices: Choices) -> Candidate:
        folder = Path(tempfile.mkdtemp(dir=job.scratch))
        made[choices] = (folder, quantized := maker.write(choices, folder / name))
        loss, ratio = judge.measure(folder / name, signature_of(quantized))
        size = sum(file.stat().st_size for file in folder.iterdir())
        job.progress(len(made) * len(entries), (len(made) + 1) * len(entries))
        return Candidate(label, choices, loss, ratio, size)

    def float_suspects(choices: Choices) -> dict[str, frozenset[str]]:
        graph = editor.graph
        ends = {*graph.inputs, *graph.outputs} if options.io != "float" else set()
        fixed = {op.name for op in graph.ops if ends.intersection((*op.inputs, *op.outputs))}
        found = {} if options.integer_only else suspects(graph, maker.noise(choices))
        return {label: ops - fixed for label, ops in found.items() if ops - fixed}

    search = Search(
        measure,
        len(maker.paid),
        float_suspects,
        lambda: time.monotonic() < deadline,
        options.goal,
        options.recover.max_ratio or math.inf,
    )
    chosen = search.choose(tried := search.run())
    folder, quantized = made[chosen.choices]
    shutil.copytree(folder, job.destination.parent, dirs_exist_ok=True)
    return quantized, [
        {
            "label": one.label,
            "ratio": one.ratio,
            "closeness": 1 / (1 + one.loss),
            "loss": one.loss,
            "size_bytes": one.size_bytes,
            "chosen": one is chosen,
        }
        for one in tried
    ]
