import numpy as np
import pytest

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.models import OnnxBuilder
from tests.support.project import passed, stages

SHAPE = (3, 16, 16)
# These models score all noise much alike, so only a cosine says anything of them.
GATE = "gate: {latency: off, min_cosine: 0.97}\n"
START = "model: net.onnx\ndata: {calibration: samples.npy}\n" + GATE


def executed(path):
    return OnnxRunner(path, RuntimeSettings()).execution().ops


@pytest.fixture
def mobile(project):
    net = OnnxBuilder(1, *SHAPE)
    x = net.op("HardSwish", net.conv(net.input, 3, 32))
    pooled = net.op("ReduceMean", x, np.array([2, 3]))
    x = net.conv(net.op("Mul", x, net.op("HardSigmoid", net.conv(pooled, 32, 32, size=1))), 32, 32)
    x = net.conv(net.op("Mul", x, net.op("Sigmoid", x)), 32, 32)
    net.save(project.folder / "net.onnx", net.head(x, 32), 1, 10)
    project.samples("samples.npy", 16, *SHAPE)
    return START


def test_known_wins_are_taken_unprompted_unless_repair_is_off(project, mobile):
    repaired = passed(project.run(f"{mobile}targets: [onnx-int8]"))
    assert {"mean-as-pool", "decompose-hard-swish", "pad-channels", "keep-silu-float"} <= set(
        stages(repaired)["quantize"].repairs
    )
    ops = executed(repaired.artifact)
    assert ops["QuickGelu"] == 1
    assert ops["Transpose"] <= 2
    assert not {"ReduceMean", "HardSigmoid", "HardSwish", "Conv"} & set(ops)

    plain = passed(project.run(None, "gate.repair=false"))
    assert not stages(plain)["quantize"].repairs
    assert "ReduceMean" in executed(plain.artifact)


def test_a_batch_normalisation_behind_a_concatenation_runs_on_integers(project):
    net = OnnxBuilder(1, *SHAPE)
    x = net.op("Relu", net.conv(net.input, 3, 16))
    x = net.op("Concat", x, net.conv(x, 16, 16), axis=1)
    gain, shift, mean, variance = np.abs(net.normal(4, 32, fan_in=4)) + 0.5
    x = net.op("Relu", net.op("BatchNormalization", x, gain, shift, mean, variance))
    net.save(project.folder / "net.onnx", net.head(x, 32), 1, 10)
    project.samples("samples.npy", 16, *SHAPE)
    quantize = stages(passed(project.run(f"{START}targets: [onnx-int8]")))["quantize"]
    assert "fold-channel-scales" in quantize.repairs
    assert quantize.facts["float_ops"] == {}


def test_dynamic_quantization_leaves_convolutions_in_float(project, mobile):
    """This model has next to no other weights, so it is then no quantized model."""
    (build,) = project.run(f"{mobile}targets: [onnx-dynamic]").builds
    assert "ConvInteger" not in executed(build.candidate)
    assert "98% are float32 in Conv ops" in build.message
    assert "ConvInteger" in executed(
        passed(project.run(None, "gate.repair=false", "gate.outputs=off")).artifact
    )


def test_an_op_that_is_measured_to_be_slower_stays_float(project):
    """ConvInteger has no depthwise kernel, and takes many times as long as float."""
    from gatecast.repairs import onnx as onnx_repairs

    net = OnnxBuilder(1, 64, 32, 32)
    x = net.conv(net.conv(net.input, 64, 64, groups=64), 64, 64, groups=64)
    net.save(project.folder / "net.onnx", net.head(x, 64), 1, 10)
    with pytest.MonkeyPatch.context() as patch:
        from gatecast.engine import repair_search
        from gatecast.repairs import all_repairs

        unprompted = set(onnx_repairs.REPAIRS)
        patch.setattr(
            repair_search, "all_repairs", lambda: [r for r in all_repairs() if r not in unprompted]
        )
        build = passed(
            project.run("model: net.onnx\ntargets: [onnx-dynamic]\ngate: {max_ratio: 2.5}")
        )
    assert stages(build)["quantize"].repairs == ("keep-slower-ops-float",)
    assert 'exclude: ["Conv"]' in build.advice[0]
    assert "ConvInteger" not in executed(build.artifact)


def test_the_runtime_does_not_quantize_an_excluded_layer_by_itself(project):
    net = OnnxBuilder(1, 4, 8, 8)
    x = net.conv(net.op("Relu", net.conv(net.conv(net.input, 4, 16), 16, 16)), 16, 16)
    net.save(project.folder / "net.onnx", x, 1, 16, 8, 8)
    project.samples("samples.npy", 16, 4, 8, 8)
    build = passed(project.run(f"{START}targets: [onnx-int8: {{exclude: [conv1]}}]"))
    assert executed(build.artifact)["QLinearConv"] == 2
