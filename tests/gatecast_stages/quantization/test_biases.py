import numpy as np
import pytest

from gatecast_stages.onnx.editor import OnnxEditor
from tests.support.models import LiteRtBuilder, OnnxBuilder, infer
from tests.support.project import passed

WIDTH = 64
QUANTIZE = "data: {calibration: samples.npy}\nstages: [calibrate, quantize]\ngate: {latency: off}"


def lopsided(net, *shape):
    """One large weight sets the step, and all the others round down to zero."""
    weights = np.full((8, WIDTH), 0.003, np.float32)
    weights[:, 0] = 1
    return weights.reshape(shape), net.normal(8)


def onnx_layer(folder, channels=WIDTH):
    net = OnnxBuilder(1, channels, 4, 4)
    y = net.op("Conv", net.input, *lopsided(net, 8, WIDTH, 1, 1))
    return net.save(folder / "layer.onnx", y, 1, 8, 4, 4), (WIDTH, 4, 4)


def onnx_layer_of_unknown_width(folder):
    return onnx_layer(folder, "channels")


def litert_layer(folder):
    net = LiteRtBuilder(1, 4, 4, WIDTH)
    y = net.conv(net.input, 8, size=1)
    arrays = lopsided(net, 8, 1, 1, WIDTH)
    net.model.ops[0].inputs[1:] = [net.model.add_constant("weight", array) for array in arrays]
    return net.save(folder / "layer.tflite", y), (4, 4, WIDTH)


@pytest.mark.parametrize("build", [onnx_layer, onnx_layer_of_unknown_width, litert_layer])
def test_the_first_try_has_no_mean_error_from_its_weights(project, build):
    source, shape = build(project.folder)
    samples = np.random.default_rng(0).uniform(1, 3, (16, *shape)).astype(np.float32)
    np.save(project.folder / "samples.npy", samples)
    result = project.run(f"model: {source.name}\n{QUANTIZE}", "gate.repair=false")
    errors = [
        infer(passed(result).artifact, sample[None])[0] - infer(source, sample[None])[0]
        for sample in samples
    ]
    lost_without_correction = (WIDTH - 1) * 0.003 * 2
    assert abs(np.mean(errors)) < lost_without_correction / 20


def test_weights_that_two_layers_share_are_stored_once(project):
    net = OnnxBuilder(1, 16, 4, 4)
    weights = net.constant(net.normal(16, 16, 1, 1, fan_in=16))
    y = net.op("Conv", net.op("Relu", net.op("Conv", net.input, weights)), weights)
    net.save(project.folder / "tied.onnx", y, 1, 16, 4, 4)
    project.samples("samples.npy", 16, 16, 4, 4)
    graph = OnnxEditor(passed(project.run(f"model: tied.onnx\n{QUANTIZE}")).artifact).graph
    assert sum(t.constant and t.shape == (16, 16, 1, 1) for t in graph.tensors.values()) == 1
