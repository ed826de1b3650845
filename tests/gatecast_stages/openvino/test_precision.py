import numpy as np
import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.openvino import precision
from gatecast_stages.openvino.graph import describe
from gatecast_stages.openvino.model import core
from tests.gatecast_stages.openvino.building import as_openvino, decibels, needs_bfloat16, opened
from tests.support.models import OnnxBuilder
from tests.support.stages import quantized, staged

pytestmark = needs_bfloat16
NOISE = np.random.default_rng(0).standard_normal((32, 8, 12, 12)).astype(np.float32)


@pytest.fixture(autouse=True)
def speed(monkeypatch):
    """A tiny model's timing would be chance."""
    ratio = [0.5]
    monkeypatch.setattr(precision._Trials, "_ratio", lambda *_: ratio[0])
    return ratio


def project(tmp_path, offset=0):
    """A model that takes `offset` off its input, which leaves little of it in bfloat16."""
    net = OnnxBuilder(1, *NOISE.shape[1:])
    x = net.op("Pad", net.input, np.array([0, 0, 1, 1] * 2), mode="reflect")
    weights = net.normal(8, 8, 3, 3)
    x = net.op("Conv", x, weights, -offset * weights.sum((1, 2, 3)))
    for _ in range(5):
        x = net.conv(net.op("Relu", x), 8, 8)
    np.save(samples := tmp_path / "samples.npy", NOISE + offset)
    return as_openvino(net.save(tmp_path / "a.onnx", x)), samples


def hint(path):
    return describe(path).settings["INFERENCE_PRECISION_HINT"]


def closeness(source, path, x):
    return decibels(opened(source).run([x])[0], opened(path).run([x])[0])


def test_bfloat16_travels_with_the_file(tmp_path):
    source, samples = project(tmp_path)
    path, product = staged(source, "precision", samples, within={})
    assert hint(path) == "bf16" and describe(path).quantized
    assert product.facts == {"float32_ops": 0}
    assert 30 < closeness(source, path, NOISE[:1]) < 70
    assert hint(staged(path, "precision", compute="float32")[0]) == "f32"


def test_float32_stays_without_samples_or_without_a_gain(tmp_path, speed):
    source, samples = project(tmp_path)
    assert staged(source, "precision", None, within={})[1].unchanged
    speed[0] = 0.99
    assert staged(source, "precision", samples, within={})[1].unchanged


def test_a_cpu_that_cannot_judge_bfloat16_never_gives_it(tmp_path, monkeypatch):
    """It computes in float32 whatever it is told, so a lucky timing would be all the evidence."""
    monkeypatch.setattr(precision, "has_bfloat16", lambda: False)
    source, samples = project(tmp_path)
    assert staged(source, "precision", samples, within={})[1].unchanged
    assert hint(quantized(source, samples)) == "f32"
    with pytest.raises(InputError, match="this CPU has no bfloat16"):
        staged(source, "precision", compute="bfloat16")


def test_the_sensitive_ops_keep_float32(tmp_path):
    source, samples = project(tmp_path, offset=300)
    x = NOISE[:1] + 300
    assert closeness(source, staged(source, "precision", compute="bfloat16")[0], x) < 15
    path, product = staged(source, "precision", samples, within={})
    assert hint(path) == "bf16" and 30 < closeness(source, path, x) < 70
    assert 0 < product.facts["float32_ops"] < sum(describe(source).ops.values()) / 2


@pytest.mark.parametrize(("offset", "expected"), [(0, "bf16"), (300, "f32")])
def test_what_int8_leaves_in_float_takes_bfloat16_only_if_harmless(tmp_path, offset, expected):
    source, samples = project(tmp_path, offset)
    assert hint(quantized(source, samples, exclude=["Pad", "conv1*"])) == expected


def test_a_float32_model_stays_so_for_a_program_that_omits_the_settings(tmp_path):
    source, samples = project(tmp_path)
    halved, _ = staged(source, "precision", samples, within={})
    restored, _ = staged(halved, "precision", compute="float32")
    expected = opened(source).run([NOISE[:1]])[0]
    plainly = [
        core().compile_model(path, "CPU")(NOISE[:1])[0] for path in (source, restored, halved)
    ]
    assert [decibels(expected, found) > 90 for found in plainly] == [True, True, False]
