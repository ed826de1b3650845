"""An op that keeps a quantized model from loading or running is found, and stays in float."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Recipe
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.narrowing import failing_ops
from gatecast_stages.stage import Job
from tests.support.models import CLASSIFIERS, OnnxBuilder
from tests.support.project import passed, stages


def narrowed(folder, format, culprits, fault):
    """The places of the ops that are found, where quantizing one of `culprits` is a fault."""
    build, name, _ = CLASSIFIERS[format]
    path, declared = build(folder / name), format_named(format)

    class Faulty(resolve(declared.editor)):
        def quantize(self, recipe, destination):
            super().quantize(recipe, destination)
            if not culprits or {self.graph.ops[n].name for n in culprits} - recipe.float_ops:
                fault(destination)

    editor, signature = Faulty(path), resolve(declared.describe)(path).signature
    model = SimpleNamespace(format=format, signature=signature)
    job = Job(QuantizeOptions(), path, folder, print, model, Feed(inputs=signature.inputs))
    recipe = Recipe(job.options, dict.fromkeys(editor.graph.activations, (-4, 4)), frozenset())
    return [editor.graph.ops.index(op) for op in failing_ops(job, editor, recipe)]


@pytest.mark.parametrize("format", CLASSIFIERS)
@pytest.mark.parametrize("fault", [lambda path: path.write_bytes(b"cut"), lambda _: os._exit(1)])
def test_the_failing_ops_are_found_and_no_others(tmp_path, format, fault):
    assert narrowed(tmp_path, format, [0, 2], fault) == [0, 2]


def test_no_op_is_blamed_where_float_does_not_help(tmp_path):
    assert narrowed(tmp_path, "litert", [], lambda path: path.unlink()) == []


def test_a_build_whose_rounding_takes_an_index_out_of_range_is_repaired(project):
    """An offset of 0.4 lies below half a step, so in int8 it is 0, and its inverse no index."""
    net = OnnxBuilder(1, 8, 4, 4)
    x = net.op("Relu", net.conv(net.input, 8, 8))
    weights, bias = np.zeros((2, 8, 1, 1), np.float32), np.float32([0.4, 1000])
    weights[1] = 1
    offset = net.op("ReduceMin", net.op("Conv", x, weights, bias), keepdims=0)
    inverse = net.op("Reciprocal", net.op("Max", offset, np.float32(0.001)))
    factor = net.op("Gather", np.ones(4, np.float32), net.op("Cast", inverse, to=7))
    net.save(project.folder / "net.onnx", net.op("Mul", net.conv(x, 8, 8), factor), 1, 8, 4, 4)
    project.samples("samples.npy", 48, 8, 4, 4)
    config = "model: net.onnx\ndata: {calibration: samples.npy}\ngate: {latency: off}\n"
    build = passed(project.run(f"{config}targets: [onnx-int8]"))
    quantize = stages(build)["quantize"]
    assert (quantize.verdict, quantize.repairs[0]) == ("repaired", "keep-failing-ops-float")
    assert any("do not run once quantized" in warning for warning in build.warnings)
