import numpy as np
import pytest

from gatecast_stages.graph import Probe, Recipe
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.onnx.model import read
from gatecast_stages.onnx.nodes import array_of, producer_of
from gatecast_stages.options.quantize import QuantizeOptions, Remedies
from gatecast_stages.quantization.exclusions import without_range
from gatecast_stages.quantization.recovery.candidate import Maker
from gatecast_stages.quantization.recovery.network import network_of
from tests.gatecast_stages.quantization.odd_graphs import ENDINGS, SHAPE, odd_graph
from tests.support.models import OnnxBuilder, infer

SAMPLE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


def prepared(path, **options):
    """With the ranges of the one sample, so that rounding is the only error."""
    editor = OnnxEditor(path)

    def observe(probes, part=slice(None), study=lambda _, arrays: arrays):
        editor.instrument(probes, probed := path.with_stem("probed"))
        return [study(0, infer(probed, sample)) for sample in [SAMPLE][part]]

    names = editor.graph.activations
    values = zip(names, observe([Probe(name, "values") for name in names])[0], strict=True)
    ranges = {n: (v.min(initial=0), v.max(initial=0)) for n, v in values if np.isfinite(v).all()}
    float_ops = frozenset(without_range(editor.graph, ranges))
    recipe = Recipe(QuantizeOptions(keep_float=("silu",), **options), ranges, float_ops)
    return editor, recipe, observe


def assert_close(path, other, decibels):
    for expected, found in zip(infer(path, SAMPLE), infer(other, SAMPLE), strict=True):
        assert np.square(expected - found).sum() < np.square(expected).sum() / 10 ** (decibels / 10)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_the_static_model_is_close(tmp_path, ending, activations):
    path = odd_graph(tmp_path / "net.onnx", ending)
    editor, recipe, _ = prepared(path, activations=activations)
    editor.quantize(recipe, result := tmp_path / "quantized.onnx")
    assert_close(path, result, 24 if activations == "int8" else 32)


@pytest.mark.parametrize("ending", ENDINGS)
def test_recovery_sees_the_first_layer_and_stays_close(tmp_path, ending):
    editor, recipe, observe = prepared(path := odd_graph(tmp_path / "net.onnx", ending))
    network = network_of(editor, observe, recipe.options)
    assert all(np.isfinite(own.importance).all() for own in network.channels.values())
    assert network.channels[editor.graph.consumers["x"][0].outputs[0]].importance.all()
    maker = Maker(editor, network, recipe)
    maker.write(Remedies(gates=9, clipping=9), result := tmp_path / "quantized.onnx")
    assert_close(path, result, 22)


@pytest.mark.parametrize(("groups", "filters", "peak"), [(8, 8, 127), (8, 16, 64), (4, 8, 64)])
def test_only_the_depthwise_kernel_gets_weights_of_8_bits(tmp_path, groups, filters, peak):
    net = OnnxBuilder(*SHAPE)
    path = net.save(tmp_path / "net.onnx", net.conv(net.input, 8, filters, groups=groups))
    editor, recipe, _ = prepared(path)
    editor.quantize(recipe, result := tmp_path / "quantized.onnx")
    (layer,) = (node for node in read(result).graph if node.op_type == "Conv")
    assert np.abs(array_of(producer_of(layer.inputs[1]), 0)).max() == peak


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_float_ops_at_the_ends_still_take_and_give_integers(tmp_path, io):
    net = OnnxBuilder(*SHAPE)
    x = net.op("Add", net.conv(net.op("Tanh", net.input), 8, 8), net.input)
    path = net.save(tmp_path / "net.onnx", net.op("Flatten", net.op("Softmax", x)))
    editor, recipe, _ = prepared(path, io=io)
    ends = editor.quantize(recipe, result := tmp_path / "quantized.onnx").interface
    assert editor.quantize(recipe, result).interface == ends
    (found,) = infer(result, np.rint(SAMPLE / ends["x"][0] + ends["x"][1]).astype(io))
    found = (found.astype(np.float32) - ends["y"][1]) * ends["y"][0]
    np.testing.assert_allclose(found, infer(path, SAMPLE)[0], atol=0.04)
