import os
import subprocess
import sys

import numpy as np
import pytest

from gatecast_stages.graph import Layer, Rescale
from gatecast_stages.openvino.editor import OpenVinoEditor
from gatecast_stages.openvino.graph import describe
from gatecast_stages.openvino.model import constant_of, read
from gatecast_stages.quantization.recovery.blocks import blocks_of
from tests.gatecast_stages.openvino.building import as_openvino, decibels, opened
from tests.support.models import OnnxBuilder
from tests.support.stages import quantized

SAMPLES = np.random.default_rng(0).standard_normal((32, 3, 16, 16)).astype(np.float32)
WITHOUT_VNNI = """
import sys, numpy, openvino
model = openvino.Core().compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
print(model(numpy.ones((1, 64, 8, 8), "float32"))[0].max())
"""


@pytest.fixture
def samples(tmp_path):
    np.save(path := tmp_path / "samples.npy", SAMPLES)
    return path


def mobile(tmp_path, spread=1):
    """A block with every kind of layer. Its hard-swish's channels differ by `spread` in size."""
    net = OnnxBuilder("batch", 3, 16, 16)
    sizes = np.geomspace(1, spread, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    stem = net.op("Relu", net.conv(net.input, 3, 16))
    x = net.op("HardSwish", net.op("Conv", stem, net.normal(16, 16, 1, 1, fan_in=16) * sizes))
    x = net.op("Conv", x, net.normal(16, 1, 3, 3, fan_in=9) / sizes, group=16, pads=[1] * 4)
    x = net.op("Add", net.conv(x, 16, 16, groups=2), stem)
    x = net.op("MaxPool", net.op("Concat", x, stem, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("ConvTranspose", x, net.normal(32, 8, 2, 2, fan_in=32), strides=[2, 2])
    x = net.op("MatMul", net.op("Relu", x), net.normal(16, 12, fan_in=16))
    return as_openvino(net.save(tmp_path / "a.onnx", x))


def closeness(source, path):
    return decibels(*(opened(model).run([SAMPLES])[0] for model in (source, path)))


def test_every_layer_runs_on_integers_at_any_batch(tmp_path, samples):
    source = mobile(tmp_path)
    path = quantized(source, samples, compute="float32")
    found = describe(path)
    assert {w.dtype for w in found.weights if w.role == "layer"} == {"int8"}
    assert found.quantized and found.signature == describe(source).signature
    assert closeness(source, path) > 22
    runner = opened(path)
    runner.run([SAMPLES])
    notes = [node.get_rt_info() for node in runner._compiled.get_runtime_model().get_ops()]
    kinds = ("Convolution", "Deconvolution", "FullyConnected")
    layers = [note for note in notes if note["layerType"].astype(str) in kinds]
    assert [note["runtimePrecision"].astype(str)[1:] for note in layers] == ["8"] * 6


def test_a_transposed_convolution_after_a_relu_keeps_all_levels(tmp_path, samples):
    net = OnnxBuilder(1, 3, 16, 16)
    x = net.op("ConvTranspose", net.op("Relu", net.conv(net.input, 3, 8)), net.normal(8, 8, 2, 2))
    source = as_openvino(net.save(tmp_path / "a.onnx", x))
    nodes = read(quantized(source, samples, compute="float32", remedies={})).get_ordered_ops()
    last = [node for node in nodes if node.get_type_name() == "FakeQuantize"][-1]
    assert constant_of(last.input_value(1)) == 0


def test_an_excluded_layer_keeps_float_weights(tmp_path, samples):
    path = quantized(mobile(tmp_path), samples, exclude=["GroupConvolution"], compute="float32")
    assert {w.op for w in describe(path).weights if w.dtype == "float32"} == {"GroupConvolution"}


def test_the_search_evens_out_channels_across_an_activation_function(tmp_path, samples):
    source = mobile(tmp_path, spread=60)
    plain = quantized(source, samples, compute="float32")
    evened = quantized(source, samples, compute="float32", remedies={})
    assert closeness(source, evened) > closeness(source, plain) + 5
    assert opened(evened).execution().ops == opened(plain).execution().ops


def test_the_factors_between_layers_are_no_blocks_of_their_own(tmp_path):
    graph = OpenVinoEditor(mobile(tmp_path)).graph
    assert any(op.folded for op in graph.ops)
    assert sum(block.can_be_integer for block in blocks_of(graph, (), {})) == 6


def test_edits_leave_the_editor_as_it_was(tmp_path):
    editor = OpenVinoEditor(source := mobile(tmp_path))
    first, total = editor.graph.ops[0], next(op for op in editor.graph.ops if op.kind == "relu")
    layer, factors = editor.layer(first), np.arange(1, 17, dtype=np.float32)
    smaller = Layer(layer.weights / factors[:, None, None], layer.bias / factors)
    undone = Rescale(total.name, total.inputs[0], factors)
    editor.edited({first.name: smaller}, [undone]).write(exact := tmp_path / "exact.xml")
    editor.edited({first.name: smaller}, []).write(other := tmp_path / "other.xml")
    editor.write(same := tmp_path / "same.xml")
    assert min(closeness(source, exact), closeness(source, same)) > 100
    assert closeness(source, other) < 10


def test_a_portable_model_does_not_saturate_without_vnni(tmp_path):
    net = OnnxBuilder(1, 64, 8, 8)
    weights = np.ones((16, 64, 1, 1), np.float32)
    source = as_openvino(net.save(tmp_path / "a.onnx", net.op("Conv", net.input, weights)))
    np.save(samples := tmp_path / "ones.npy", np.ones((4, 64, 8, 8), np.float32))

    def peak(hardware):
        path = quantized(source, samples, hardware=hardware, compute="float32")
        command = [sys.executable, "-c", WITHOUT_VNNI, path]
        environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
        return float(subprocess.check_output(command, env=environment))

    assert peak("portable") == pytest.approx(64, rel=0.01)
    assert peak("host") < 40
