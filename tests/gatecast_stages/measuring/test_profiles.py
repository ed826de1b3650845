from types import SimpleNamespace

import numpy as np
import pytest

from gatecast_stages import meters
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.models import LiteRtBuilder, OnnxBuilder


def test_onnx_layers_keep_their_names_through_fusion(tmp_path):
    net = OnnxBuilder(1, 32, 32, 32)
    x = net.op("Relu", net.conv(net.input, 32, 32, groups=32))
    path = net.save(tmp_path / "net.onnx", net.op("Relu", net.conv(x, 32, 64, size=5)))
    layers = OnnxRunner(path, RuntimeSettings()).profile([net.normal(1, 32, 32, 32)])
    light, heavy = (layer for layer in layers if "Conv" in layer.type)
    assert [(x.name, x.grouped) for x in (light, heavy)] == [("conv0", True), ("conv2", False)]
    assert min(heavy.ms, light.ms) > 0


def test_litert_slices_run_at_the_size_of_the_inputs(tmp_path):
    net = LiteRtBuilder(None, 32, 32, 32)
    path = net.save(tmp_path / "net.tflite", net.conv(net.depthwise(net.input), 64, size=5))
    runner = LiteRtRunner(path, RuntimeSettings())
    light, heavy = runner.profile([net.normal(8, 32, 32, 32)])
    assert (light.name, light.type, heavy.type) == (
        "depthwise_conv_2d0",
        "DEPTHWISE_CONV_2D",
        "CONV_2D",
    )
    x = net.normal(2, 32, 32, 32)
    np.testing.assert_allclose(runner.tensors([x])["y"], runner.run([x])[0], atol=1e-4)


@pytest.mark.long
def test_a_profile_follows_the_work_and_the_size_of_the_inputs(tmp_path):
    net = LiteRtBuilder(None, 32, 32, 32)
    path = net.save(tmp_path / "net.tflite", net.conv(net.depthwise(net.input), 64, size=5))
    runner = LiteRtRunner(path, RuntimeSettings())
    (light, heavy), (_, batched) = (runner.profile([net.normal(n, 32, 32, 32)]) for n in (1, 8))
    assert batched.ms > 2 * heavy.ms > 6 * light.ms


@pytest.mark.parametrize(("waited", "counted"), [(0, 5), (3, 2)])
def test_time_asleep_counts_and_time_waiting_for_a_core_does_not(monkeypatch, waited, counted):
    clock = SimpleNamespace(now=0, waited=0)
    readings = SimpleNamespace(perf_counter=lambda: clock.now, process_time=lambda: 0)
    monkeypatch.setattr(meters, "time", readings)
    monkeypatch.setattr(meters, "seconds_waiting", lambda: clock.waited)
    assert meters.timed(lambda: vars(clock).update(now=5, waited=waited)) == counted
