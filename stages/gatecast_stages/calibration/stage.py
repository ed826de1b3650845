"""The `calibrate` stage, on the model's own runtime."""

import time
from collections.abc import Iterable, Iterator, Sequence

from gatecast_stages.artifact import Artifact
from gatecast_stages.calibration import input_check
from gatecast_stages.calibration.probes import ExtremeProbes, ValueProbes
from gatecast_stages.calibration.statistics import Binned, Statistics
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import InputError
from gatecast_stages.graph import Editor, Graph
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_editor
from gatecast_stages.inference.parallel import map_with_runners
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job, Product

Observation = tuple[Array, Sequence[Binned | None]]
"""One sample's extremes, and its values where histograms were asked for."""


def run(job: Job[CalibrateOptions]) -> Product:
    samples, format = samples_of(job), format_named(job.model.format)
    editor = editor_of(job.model, may_be_integer=True)
    if not editor.graph.activations:  # It has its ranges, and `quantize` will keep them.
        Statistics.empty((), job.options.histograms).save(job.destination.parent)
        return Product(facts={"samples": 0, "ms_per_sample": 0})
    graph, strided = editor.graph, editor.applies_strides
    plan = ExtremeProbes(graph, inner := editor.inner)
    values = ValueProbes(graph) if job.options.histograms else None
    probes = [*plan.probes, *(values.probes if values else ())]
    runner = editor.probed(probes, resolve(format.runner), job.scratch / format.filename)
    del editor

    inside = job.feed and job.feed.state_inside

    def observe(runner: Runner, entry: Entry) -> Observation:
        run = runner.resume if inside else runner.run
        outputs = run(encode(entry.load(), job.model.signature.inputs))
        count = len(plan.probes)
        binned = values.binned(outputs[count:], strided) if values else ()
        return plan.extremes(outputs[:count]), binned

    def in_turn(runner: Runner) -> Iterator[Observation]:
        for entry in samples:
            runner = runner if entry.follows else runner.restarted()
            yield observe(runner, entry)

    observations = in_turn(runner) if inside else map_with_runners(observe, runner, samples)
    return gather(job, graph, observations, len(samples), inner.activations)


def samples_of(job: Job[CalibrateOptions]) -> Samples:
    assert job.feed, "the planner has checked that there is data"
    input_check.check_arrays(job.feed)
    return Samples(job.feed)


def editor_of(model: Artifact, may_be_integer: bool = False) -> Editor:
    editor = open_editor(model)
    if not (editor.graph.activations or (may_be_integer and editor.graph.quantized)):
        raise InputError("the model has no float32 activations to calibrate")
    return editor


def gather(
    job: Job[CalibrateOptions],
    graph: Graph,
    observations: Iterable[Observation],
    total: int,
    inner: Sequence[str] = (),
) -> Product:
    names = (*graph.activations, *inner)
    statistics = Statistics.empty(names, job.options.histograms)
    pixels = _pixel_inputs(job.model)
    job.progress(0, total)
    start = time.perf_counter()
    for extremes, binned in observations:
        extremes[pixels] = (0, 255)
        statistics.add(extremes, binned)
        job.progress(statistics.samples, total)
    per_sample = (time.perf_counter() - start) / statistics.samples
    statistics.histograms[pixels] = 0
    extremes_of = dict(zip(names, statistics.extremes, strict=True))
    input_check.check_not_normalised_again(graph, extremes_of)
    statistics.save(job.destination.parent)
    return Product(facts={"samples": statistics.samples, "ms_per_sample": per_sample * 1000})


def _pixel_inputs(model: Artifact) -> list[int]:
    """The activations that take pixels. With all of 0 to 255, `io: uint8` takes them unscaled."""
    encodings = (spec.encoding for spec in model.signature.inputs if spec.dtype == "float32")
    plain = ((1.0,), (0.0,))
    return [place for place, e in enumerate(encodings) if e and (e.scale, e.offset) != plain]
