"""The `calibrate` stage."""

import time

import numpy as np

from gatecast_stages.calibration.options import CalibrateOptions
from gatecast_stages.calibration.probes import ExtremeProbes
from gatecast_stages.calibration.statistics import Statistics, histogram
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.encoding import encode
from gatecast_stages.errors import InputError
from gatecast_stages.graph import Editor, Probe
from gatecast_stages.measurements import RuntimeSettings
from gatecast_stages.parallel import map_with_runners
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job, Product


def run(job: Job[CalibrateOptions]) -> Product:
    assert job.feed, "the planner has checked that there is data"
    samples = Samples(job.feed)
    total = len(samples)
    job.progress(0, total)
    format = format_named(job.model.format)
    editor: Editor = resolve(str(format.editor))(job.model.path)
    names = editor.graph.activations
    if not names:
        raise InputError("the model has no float32 activations to calibrate")
    plan = ExtremeProbes(editor.graph)
    values = [Probe(name, "values") for name in names if job.options.histograms]
    instrumented = job.scratch / format.filename
    editor.instrument([*plan.probes, *values], instrumented)
    del editor

    def observe(runner: Runner, entry: Entry) -> tuple[Array, list[Array]]:
        outputs = runner.run(encode(entry.load(), job.model.signature.inputs))
        count = len(plan.probes)
        return plan.extremes(outputs[:count]), [histogram(np.asarray(v)) for v in outputs[count:]]

    statistics = Statistics.empty(names, job.options.histograms)
    runner = resolve(format.runner)(instrumented, RuntimeSettings())
    start = time.perf_counter()
    for extremes, histograms in map_with_runners(observe, runner, samples):
        statistics.add(extremes, histograms)
        job.progress(statistics.samples, total)
    per_sample = (time.perf_counter() - start) / statistics.samples
    statistics.save(job.destination.parent)
    return Product(facts={"samples": statistics.samples, "ms_per_sample": per_sample * 1000})
