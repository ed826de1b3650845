"""ONNX models that another tool has quantized."""

from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import quantize_static

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.model import port_scales, read_for_editing
from gatecast_stages.onnx.nodes import array_of, producer_of
from gatecast_stages.onnx.quantization.integer_io import set_integer_io
from gatecast_stages.onnx.rewrites.unsigned import unsign
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.models import OnnxBuilder, infer
from tests.support.project import passed, stages

SHAPE = (1, 16, 48, 48)
SAMPLE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


def signed(folder, residual=True, **options):
    """As ONNX Runtime's quantizer writes it by default."""
    net = OnnxBuilder(*SHAPE)
    x = net.conv(net.conv(net.input, 16, 16), 16, 16)
    for _ in range(2):
        y = net.conv(net.op("Relu", net.conv(x, 16, 16)), 16, 16)
        x = net.op("Add", x, y) if residual else y
    source, samples = net.save(folder / "float.onnx", x, *SHAPE), [{"x": SAMPLE}]
    reader = SimpleNamespace(get_next=lambda: samples.pop() if samples else None)
    quantize_static(source, folder / "signed.onnx", reader, per_channel=True, **options)
    return folder / "signed.onnx"


def unfused_pairs(path):
    return OnnxRunner(path, RuntimeSettings()).execution().unfused_pairs


def test_signed_activations_become_unsigned_and_every_pair_is_fused(project):
    source = signed(project.folder, reduce_range=True)
    np.save(project.folder / "samples.npy", SAMPLE)
    config = "model: signed.onnx\ndata: {calibration: samples.npy}\ngate: {latency: warn}\n"
    build = passed(project.run(f"{config}targets: [onnx-int8]"))
    quantize = stages(build)["quantize"]
    assert "unsign-activations" in quantize.repairs
    assert quantize.fidelity["outputs"]["y"]["cosine"] > 0.999
    assert unfused_pairs(build.artifact) == 0
    (expected,), (found,) = infer(source, SAMPLE), infer(build.artifact, SAMPLE)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("narrow", "as_trained"), [(True, False), (False, False), (False, True)])
def test_it_is_exact_and_adds_no_product_that_can_saturate(tmp_path, narrow, as_trained):
    float_weights = {"AddQDQPairToWeight": as_trained}
    model = read_for_editing(signed(tmp_path, reduce_range=narrow, extra_options=float_weights))
    before = ir.to_proto(model)
    assert unsign(model)
    results = (
        ReferenceEvaluator(proto).run(None, {"x": SAMPLE}) for proto in (before, ir.to_proto(model))
    )
    np.testing.assert_array_equal(*results)
    layers = (node for node in model.graph if node.op_type == "Conv")
    kinds = "".join(array_of(producer_of(node.inputs[1]), 2).dtype.kind for node in layers)
    assert kinds == ("iiiiii" if narrow else "iuuiui")


def test_a_model_that_the_runtime_fuses_by_itself_is_left_alone(tmp_path):
    assert unsign(read_for_editing(signed(tmp_path, residual=False))) == 0


def test_scales_are_read_from_constant_nodes(tmp_path):
    net = OnnxBuilder(*SHAPE)
    grid = (net.op("Constant", value=ir.tensor(np.array(x))) for x in (np.float32(2), np.int8(-7)))
    path = net.save(tmp_path / "net.onnx", net.op("QuantizeLinear", net.input, *grid))
    assert port_scales(path)["outputs"] == [(2, -7)]


def test_integer_io_takes_a_missing_zero_point_for_zero(tmp_path):
    net, step = OnnxBuilder(*SHAPE), np.float32(2)
    restored = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input, step), step)
    model = read_for_editing(net.save(tmp_path / "net.onnx", restored, *SHAPE))
    assert set_integer_io(model, "int8") == {"x": (2, -128), "y": (2, -128)}
