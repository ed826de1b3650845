"""Each common op of LiteRT goes through each mode, and gives a model that runs and is close."""

import numpy as np
import pytest

from gatecast_stages.graph import Probe, Recipe
from gatecast_stages.litert.editor import LiteRtEditor
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.options.quantize import QuantizeOptions
from tests.gatecast_stages.litert.builtin_ops import OPS, SHAPE, ints, model_with, options, parts
from tests.support.models import LiteRtBuilder, infer

SAMPLE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)
MODES = (
    ({}, 22),
    ({"integer_only": True}, 18),
    ({"activations": "int16"}, 28),
    ({"mode": "dynamic"}, 25),
    ({"mode": "weight-only"}, 30),
    ({"mode": "weight-only", "weights": "int4"}, 8),
    ({"mode": "float16"}, 55),
)
"""Options, and the decibels that they have to keep."""


def quantized(path, dynamic=(), **options):
    editor = LiteRtEditor(path)
    names = editor.graph.activations
    editor.instrument([Probe(name, "values") for name in names], probed := path.with_stem("probed"))
    ranges = {n: (v.min(), v.max()) for n, v in zip(names, infer(probed, SAMPLE), strict=True)}
    recipe = Recipe(QuantizeOptions(**options), ranges, frozenset(dynamic), frozenset(dynamic))
    return editor.quantize(recipe, path.with_stem("quantized")), path.with_stem("quantized")


def decibels(expected, found):
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - found).sum() + 1e-20))


@pytest.mark.parametrize("op", OPS)
def test_every_mode_runs_with_and_without_xnnpack(tmp_path, op):
    (expected,) = infer(path := model_with(op, tmp_path / "net.tflite"), SAMPLE)
    for mode, least in MODES:
        _, result = quantized(path, **mode)
        for delegate in (True, False):
            runner = LiteRtRunner(result, RuntimeSettings(options={"delegate": delegate}))
            assert decibels(expected, runner.run([SAMPLE])[0]) > least, (mode, delegate)


@pytest.mark.parametrize("op", ["SPLIT", "SPLIT_V", "UNPACK", "PACK", "CONCATENATION"])
def test_splits_and_joins_between_layers_are_integer(tmp_path, op):
    assert not quantized(model_with(op, tmp_path / "net.tflite"))[0].float_ops


def test_unlike_values_are_split_and_joined_in_float_at_the_ends(tmp_path):
    net = LiteRtBuilder(*SHAPE)
    x = parts(net, "SPLIT", [ints(3), net.input], (1, 4, 4, 4), options("Split", numSplits=2))
    x = net.conv(x, 8)
    joined = net.concat(net.op("MUL", x, np.float32([1000])), net.op("LOGISTIC", x))
    facts, result = quantized(path := net.save(tmp_path / "net.tflite", joined))
    assert [op.type for op in facts.float_ops] == ["SPLIT", "CONCATENATION"]
    assert decibels(*(infer(one, SAMPLE)[0][..., 8:] for one in (path, result))) > 30


def test_a_dynamic_layer_of_a_static_model_follows_inputs_past_the_ranges(tmp_path):
    net = LiteRtBuilder(*SHAPE)
    path = net.save(tmp_path / "net.tflite", OPS["FULLY_CONNECTED"](net, net.input))
    _, result = quantized(path, dynamic=["y"])
    assert LiteRtEditor(result).graph.quantized
    assert decibels(*(infer(one, 100 * SAMPLE)[0] for one in (path, result))) > 35
