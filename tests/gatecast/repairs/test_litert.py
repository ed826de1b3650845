"""The slow kernels are several times slower than the budgets here, and the repaired ones faster."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.model import describe
from tests.support.models import LiteRtBuilder
from tests.support.project import passed, stages

SHAPE = (32, 32, 3)


def depthwise_network(net):
    x = net.conv(net.input, 64, size=1)
    for _ in range(4):
        x = net.depthwise(x, size=5)
    return net.head(x, classes=32)


def hard_swish_network(net):
    x = net.conv(net.input, 64, size=1)
    for _ in range(3):
        x = net.conv(net.op("HARD_SWISH", x, options=schema.HardSwishOptionsT()), 64, size=1)
    return net.head(x)


@pytest.mark.parametrize(
    ("network", "mode", "repair", "cause"),
    [
        (
            depthwise_network,
            "dynamic",
            "keep-depthwise-float",
            "4 DEPTHWISE_CONV_2D ops run outside",
        ),
        (
            hard_swish_network,
            "int8",
            "decompose-hard-swish",
            "3 HARD_SWISH ops run outside XNNPACK",
        ),
    ],
)
def test_caught_without_the_repair_and_cured_with_it(project, network, mode, repair, cause):
    net = LiteRtBuilder(1, *SHAPE)
    net.save(project.folder / "net.tflite", network(net))
    project.samples("samples.npy", 16, *SHAPE)
    config = f"""
        model: net.tflite
        data: {{calibration: samples.npy}}
        targets: [litert-{mode}]
        gate: {{max_ratio: 1.6, min_cosine: 0.9}}
    """
    caught = project.run(config, "gate.repair=false")
    assert (caught.exit_status, caught.builds[0].stopped_at) == (3, "quantize")
    assert cause in caught.builds[0].message
    assert not (project.out / "model" / f"litert-{mode}" / "latest").exists()

    cured = passed(project.run())
    quantize = stages(cured)["quantize"]
    assert (quantize.verdict, quantize.repairs[0]) == ("repaired", repair)
    assert cause in quantize.cause
    assert "HARD_SWISH" not in describe(cured.artifact).ops
    assert f"repairs: [{repair}" in cured.advice[0]

    searched = cured.artifact.read_bytes()
    pinned = passed(project.run(None, f"gate.repairs=[{', '.join(quantize.repairs)}]"))
    assert not stages(pinned)["quantize"].attempts
    assert pinned.artifact.read_bytes() == searched


def test_a_lone_batch_normalisation_becomes_one_layer(project):
    net = LiteRtBuilder(1, 8, 8, 3)
    loud = np.geomspace(1, 3000, 16, dtype=np.float32)
    x = net.op("SUB", net.conv(net.input, 16), net.normal(16), options=schema.SubOptionsT())
    for factors in (loud, 1 / loud * np.linspace(1, 2, 16, dtype=np.float32)):
        x = net.op("MUL", x, factors, options=schema.MulOptionsT())
    x = net.op("ADD", x, net.normal(16), options=schema.AddOptionsT(fusedActivationFunction=1))
    net.save(project.folder / "net.tflite", net.conv(x, 16))
    project.samples("samples.npy", 16, 8, 8, 3)
    config = "model: net.tflite\ndata: {calibration: samples.npy}\ngate: {latency: off}\n"
    build = passed(project.run(f"{config}targets: [litert-int8]"))
    quantize, ops = stages(build)["quantize"], describe(build.artifact).ops
    assert (quantize.verdict, quantize.repairs[0]) == ("repaired", "fold-channel-scales")
    assert ops["DEPTHWISE_CONV_2D"] == 1
    assert not {"SUB", "MUL", "ADD"} & set(ops)
