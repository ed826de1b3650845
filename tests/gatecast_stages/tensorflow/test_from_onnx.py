import numpy as np
import pytest

import gatecast
from gatecast.repairs import with_pinned_repairs
from tests.gatecast_stages.tensorflow import onnx_zoo
from tests.support.models import OnnxBuilder, infer
from tests.support.project import stages

RANDOM = np.random.default_rng(0)
ZOO = {
    "vision": {"/Input.1:0": RANDOM.standard_normal((2, 3, 12, 10), np.float32)},
    "attention": {"ids": RANDOM.integers(0, 300, (2, 7))},
    "recurrent": {"x": RANDOM.standard_normal((6, 1, 4), np.float32)},
}


def check_outputs(shop, built, source, inputs):
    found, expected = shop.infer(built.model, inputs), infer(source, *inputs.values())
    for spec, ours, theirs in zip(built.model.signature.outputs, found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, err_msg=spec.name)


@pytest.mark.parametrize(("name", "repair"), [*((name, True) for name in ZOO), ("vision", False)])
def test_ops_compute_what_onnx_runtime_does(shop, name, repair):
    path = getattr(onnx_zoo, name)(shop.folder / f"{name}.onnx")
    config = f"model: {path.name}\ntargets: [saved-model, litert]"
    for built in shop.passed(config, f"latency: off, repair: {repair}"):
        check_outputs(shop, built, path, ZOO[name])


def test_one_sided_codes_and_unknown_ranks_keep_their_values(shop):
    path = onnx_zoo.corners(shop.folder / "corners.onnx")
    (built,) = shop.passed(f"model: {path.name}\ntargets: [saved-model]")
    check_outputs(shop, built, path, {"x": RANDOM.standard_normal((2, 3, 1, 2), np.float32)})


@pytest.mark.parametrize(("batch", "size", "convolutions"), [(1, 1, 2), ("batch", 3, 3)])
def test_tuned_forms_compute_what_onnx_runtime_does(shop, batch, size, convolutions):
    path = onnx_zoo.excitation(shop.folder / f"excitation{size}.onnx", batch)
    (built,) = shop.passed(f"model: {path.name}\ntargets: [saved-model]")
    # Only at batch 1 can the gate go into the weights, which makes a MatMul of the widening one.
    assert (built.model.ops["Conv2D"], built.model.ops["Exp"]) == (convolutions, 2)
    check_outputs(shop, built, path, {"x": RANDOM.standard_normal((size, 8, 6, 5), np.float32)})


def test_a_factor_near_one_after_a_hard_swish_is_kept(shop):
    net = OnnxBuilder(1, 8, 6, 6)
    x = net.op("Mul", net.op("HardSwish", net.conv(net.input, 8, 8, groups=8)), np.float32(0.95))
    path = net.save(shop.folder / "near.onnx", net.op("Tanh", x), 1, 8, 6, 6)
    (built,) = shop.passed(f"model: {path.name}\ntargets: [saved-model]")
    check_outputs(shop, built, path, {"x": RANDOM.standard_normal((1, 8, 6, 6), np.float32)})


def mobile_blocks(path):
    net = OnnxBuilder("batch", 3, 16, 16)
    stem = net.op("Conv", net.input, net.normal(16, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    x = net.op("Relu", stem)
    for groups in (16, 4):
        y = net.op("HardSwish", net.conv(x, 16, 16, groups=groups))
        pooled = net.op("ReduceMean", y, onnx_zoo.ints(2, 3))
        x = net.op("Add", x, net.op("Mul", y, net.op("Sigmoid", net.conv(pooled, 16, 16, size=1))))
    return net.save(path, net.head(x, 16), "batch", 10)


def test_repairs_leave_one_transpose_native_convolutions_and_no_calls(shop):
    config = f"model: {mobile_blocks(shop.folder / 'mobile.onnx').name}\ntargets: [saved-model]"
    (repaired,) = shop.passed(config)
    assert set(stages(repaired.result)["convert"].repairs) == {
        "remove-transposes", "native-convolutions", "inline-functions",
    }  # fmt: skip
    ops = repaired.model.ops
    assert (ops["Transpose"], ops["Conv2D"], ops["DepthwiseConv2dNative"]) == (1, 2, 1)
    assert (ops["MatMul"], ops["Pad"]) == (3, 1)
    assert not any("Call" in op for op in ops)

    (plain,) = shop.passed(config, "latency: off, repair: false")
    assert stages(plain.result)["convert"].repairs == ()
    assert plain.model.ops["Transpose"] >= 10
    assert plain.model.ops["Conv2D"] == 7
    assert any("Call" in op for op in plain.model.ops)


@pytest.mark.parametrize(("target", "tuned"), [("saved-model", True), ("litert", False)])
def test_only_a_final_saved_model_is_tuned_for_tensorflow(project, target, tuned):
    name = mobile_blocks(project.folder / "mobile.onnx").name
    config = f"model: {name}\ntargets: [{target}]\ngate: {{repairs: [native-convolutions]}}"
    steps = with_pinned_repairs(gatecast.load(project.write("m.yaml", config)).chains[0].steps)
    assert [step.options.tuned for step in steps if step.stage.via == "onnx-tf"] == [tuned]


def test_a_slow_saved_model_is_rejected_with_its_costly_ops(shop):
    net = OnnxBuilder(1, 192, 64)
    x = net.op("Conv", net.input, net.normal(192, 1, 5), group=192, pads=[2, 2])
    net.save(shop.folder / "split.onnx", x, 1, 192, 64)
    config = "model: split.onnx\ntargets: [saved-model]"
    (built,) = shop.build(config, "repair: false, max_ratio: 1")
    assert built.result.stopped_at == "convert"
    assert "latency" in built.result.decisive.failed_checks
    assert built.result.decisive.execution.ops["Conv2D"] == 192
    assert "Conv2D" in built.result.message
    assert shop.passed(config)[0].model.ops["DepthwiseConv2dNative"] == 1
