"""Static models in which some layers are not integer ones."""

from dataclasses import replace

import numpy as np
import pytest

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import WEIGHTED, Recipe
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import OnnxBuilder, infer, litert_classifier, onnx_classifier

MODELS = {"onnx": onnx_classifier, "litert": litert_classifier}


def recipe_for(editor, float_ops=()):
    ranges = dict.fromkeys(editor.graph.activations, (-4, 4))
    return Recipe(QuantizeOptions(), ranges, frozenset(float_ops))


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize(("field", "dtype"), [("halved_ops", "float16"), ("dynamic_ops", "int8")])
def test_a_float_layer_stores_its_weights_small(tmp_path, format, field, dtype):
    own = format_named(format)
    editor = resolve(own.editor)(path := MODELS[format](tmp_path / own.filename))
    names = frozenset(op.name for op in editor.graph.ops)
    recipe = replace(recipe_for(editor, names), **{field: names})
    quantized = editor.quantize(recipe, small := path.with_stem("small"))
    assert dtype in {one.dtype for one in resolve(own.describe)(small).weights}
    assert bool(quantized.dynamic_ops) == (field == "dynamic_ops")
    shape = editor.graph.tensors[editor.graph.inputs[0]].shape
    sample = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = infer(path, sample)[0]
    np.testing.assert_allclose(infer(small, sample)[0], expected, atol=0.03 * abs(expected).max())
    executed = resolve(own.runner)(small, RuntimeSettings()).execution()
    assert "Cast" not in executed.ops
    assert not executed.outside


def test_ops_that_float_ones_cut_off_from_every_layer_stay_float(tmp_path):
    net = OnnxBuilder(1, 8, 4, 4)
    x = net.op("Tanh", net.conv(net.input, 8, 8))
    x = net.op("Tanh", net.op("Add", x, x))
    editor = OnnxEditor(net.save(tmp_path / "net.onnx", net.conv(x, 8, 8), 1, 8, 4, 4))
    floats = editor.quantize(recipe_for(editor), tmp_path / "static.onnx").float_ops
    assert [op.type for op in floats] == ["Tanh", "Add", "Tanh"]
    assert not any(op.kind in WEIGHTED for op in floats)
