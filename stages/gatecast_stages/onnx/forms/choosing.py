"""The `suit-kernels` rewrite: tries each form that fits a graph, and keeps the faster ones."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from gatecast_stages.errors import CrashedError
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_runner
from gatecast_stages.inference.racing import best_seconds
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.algebra.edits import Rules, sweep, tidy
from gatecast_stages.onnx.algebra.scales import SCALING
from gatecast_stages.onnx.control_flow.bodies import bodies_of
from gatecast_stages.onnx.forms import blocks, depthwise, phases
from gatecast_stages.onnx.model import infer_shapes, is_large, read, write
from gatecast_stages.onnx.optimize import optimized
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.options.timed import TimedOptions
from gatecast_stages.runner import Runner
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job, Product

_WORTHWHILE = 0.97
_LEAST_SECONDS = 5e-6
"""A smaller gain, by either measure, may be noise."""


@dataclass(frozen=True)
class Form:
    cue: Callable[[ir.Node], bool]
    """A quick look at a graph that is not optimized yet, which spares most models all the rest."""
    rules: Rules

    def apply(self, model: ir.Model) -> int:
        """Works in place, in branches and loops too, and counts the changes."""
        bodies = [body for _, body in bodies_of(model)]
        if count := sum(sweep(part, self.rules) for part in (*bodies, model)):
            tidy(model)
        return count


FORMS = {
    "prelu": Form(
        depthwise.may_be_prelu,
        dict.fromkeys(("PRelu", "Add", "Sub", "Max"), (depthwise.prelu_as_convolutions,)),
    ),
    "scales": Form(
        depthwise.reads_scaled, dict.fromkeys(SCALING, (depthwise.scaling_as_convolution,))
    ),
    "shortcuts": Form(depthwise.adds_padded, {"Pad": [depthwise.padding_as_convolution]}),
    "phases": Form(phases.has_few_filters, {"Conv": [phases.split_phases]}),
    "rows": Form(blocks.has_one_axis, {"Conv": [blocks.as_one_row]}),
    "channels": Form(blocks.has_odd_channels, {"Conv": [blocks.align_channels]}),
    "sums": Form(
        blocks.may_sum_rows, dict.fromkeys(("ReduceSum", "ReduceMean"), (blocks.sum_as_product,))
    ),
}


def run(job: Job[TimedOptions]) -> Product:
    model = read(job.model.path)
    cued = [name for name, form in FORMS.items() if any(map(form.cue, model.graph.all_nodes()))]
    if not cued or is_large(model):
        return Product(unchanged=True)
    model = optimized(model) or model
    infer_shapes(model)
    assert job.feed
    sample = Samples(job.feed).sized({}).load()
    inputs, ratios = encode(sample, job.model.signature.inputs), {}
    for name in cued:
        if not FORMS[name].apply(candidate := model.clone()):
            continue
        with suppress(CrashedError), job.trying(name):
            runners = _opened(job, model, f"without-{name}"), _opened(job, candidate, name)
            before, after = best_seconds(*((runner, inputs) for runner in runners))
            if after < min(_WORTHWHILE * before, before - _LEAST_SECONDS):
                model, ratios[name] = candidate, round(after / before, 2)
    if ratios:
        write(model, job.destination)
    return Product(facts={"forms": {**ratios}}, unchanged=not ratios)


def _opened(job: Job[TimedOptions], model: ir.Model, name: str) -> Runner:
    write(model, path := job.scratch / f"{name}.onnx")
    return open_runner(job.place, path) if job.place else OnnxRunner(path, RuntimeSettings())
