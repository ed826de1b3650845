"""Runs the search for accuracy, as part of `quantize`."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from gatecast_stages.artifact import Signature
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Editor, Quantized, Recipe
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.options.quantize import QuantizeOptions, Recovery, Remedies
from gatecast_stages.quantization.exclusions import must_be_integer
from gatecast_stages.quantization.recovery import suspects
from gatecast_stages.quantization.recovery.candidate import Maker
from gatecast_stages.quantization.recovery.judge import Judge
from gatecast_stages.quantization.recovery.network import network_of
from gatecast_stages.quantization.recovery.search import Candidate, Search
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
    options, name = job.options, job.destination.name
    assert job.feed
    start, budget = time.monotonic(), options.recover or Recovery()
    runner = resolve(format_named(job.model.format).runner)
    entries = Samples(job.feed).for_search(SAMPLES)
    standard = Standard(job.model, job.feed, budget, all_kinds())
    judge = Judge(runner, job.model.path, standard, entries, job.place)
    observe = partial(judge.observe, editor, job.scratch / f"surveyed-{name}")
    maker = Maker(editor, network_of(editor, observe, options), recipe)
    maker.drop_inexact(judge.is_exact, job.scratch / f"exact-{name}")
    if options.remedies:
        return maker.write(options.remedies, job.destination), {}
    made: dict[Remedies, tuple[Path, Quantized]] = {}
    broken: dict[Remedies, Exception] = {}

    def measure(label: str, remedies: Remedies) -> Candidate:
        if maker.gives_up(remedies):
            return Candidate(label, remedies, math.inf, math.inf, 0)
        folder = Path(tempfile.mkdtemp(dir=job.scratch))
        quantized = maker.write(remedies, folder / name)
        try:
            loss, ratio = judge.measure(folder / name, signature_of(quantized), search.goes_past)
        except Exception as error:  # The runtimes' errors have no narrower base in common.
            loss, ratio, broken[remedies] = math.inf, math.inf, error.with_traceback(None)
        made[remedies] = (folder, quantized)
        size = sum(file.stat().st_size for file in folder.iterdir())
        job.progress(len(made) * len(entries), (len(made) + 1) * len(entries))
        return Candidate(label, remedies, loss, ratio, size)

    def estimate(remedies: Remedies) -> float:
        with tempfile.TemporaryDirectory(dir=job.scratch) as folder:
            ends = signature_of(maker.write(remedies, path := Path(folder, name)))
            with suppress(Exception):
                return judge.estimate(path, ends)
        return math.inf

    fixed = must_be_integer(editor.graph, options)
    search = Search(
        measure,
        len(maker.paid),
        lambda remedies: suspects.likeliest(editor.graph, maker.noise(remedies), fixed),
        suspects.blocks(editor.graph, fixed),
        estimate,
        editor.mixes_modes,
        lambda share: time.monotonic() - start < share * options.search_seconds,
        options.goal,
        budget.max_ratio or math.inf,
    )
    chosen = search.run()
    if chosen.remedies in broken:
        raise broken[chosen.remedies]
    folder, quantized = made[chosen.remedies]
    shutil.copytree(folder, job.destination.parent, dirs_exist_ok=True)
    return quantized, {
        "remedies": chosen.remedies.model_dump(mode="json", exclude_defaults=True),
        "trade_offs": [
            {
                "label": one.label,
                "ratio": one.ratio,
                "closeness": 1 / (1 + one.loss),
                "loss": one.loss,
                "size_bytes": one.size_bytes,
                "chosen": one is chosen,
            }
            for one in search.tried
            if math.isfinite(one.ratio)
        ],
    }
