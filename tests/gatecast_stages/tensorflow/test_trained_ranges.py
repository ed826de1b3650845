import numpy as np
import onnx
import pytest

from gatecast_stages.litert.flatbuffer import Flatbuffer
from tests.support.models import OnnxBuilder


def test_a_qdq_model_reaches_litert_as_int8_with_its_ranges(shop):
    net = OnnxBuilder(1, 3, 8, 8)
    x = net.op("Relu", net.conv(net.op("Relu", net.conv(net.input, 3, 16)), 16, 16, groups=16))
    net.save(shop.folder / "float.onnx", net.head(x, 16), 1, 10)
    shop.project.samples("qdq.npy", 16, 3, 8, 8)
    data = "data: {calibration: qdq.npy}"
    (qdq,) = shop.passed(f"model: float.onnx\ntargets: [onnx-int8]\n{data}")
    (built,) = shop.passed(f"model: {qdq.model.path}\ntargets: [litert]\n{data}")
    assert (built.model.ops["QUANTIZE"], built.model.ops["DEQUANTIZE"]) == (1, 1)
    assert activation_scales(built.model.path) == pytest.approx(activation_scales(qdq.model.path))


def test_fake_quant_ranges_reach_both_formats(shop):
    inputs, outputs = shop.reference("fake_quant")
    shop.project.samples("narrow.npy", 16, 8, 8, 3)
    targets = "targets: [onnx, litert, onnx-int8, litert-int8]"
    for built in shop.passed(f"model: fake_quant.pb\n{targets}\ndata: {{calibration: narrow.npy}}"):
        assert activation_scales(built.model.path) == pytest.approx([5.1 / 255, 8 / 255], 1e-3)
        (found,) = shop.infer(built.model, inputs)
        np.testing.assert_allclose(found, outputs["y"], atol=1.01 * 5.1 / 255)


def activation_scales(path):
    """The distinct scales of the 8-bit tensors that are computed at run time."""
    if path.suffix == ".onnx":
        graph = onnx.load(path).graph
        values = {i.name: onnx.numpy_helper.to_array(i) for i in graph.initializer}
        scales = [values[n.input[1]].item() for n in graph.node if n.op_type == "QuantizeLinear"]
    else:
        model = Flatbuffer.read(path)
        computed = (
            model.tensors[i] for op in model.ops for i in op.outputs if model.dtype(i) == "int8"
        )
        scales = [float(tensor.quantization.scale[0]) for tensor in computed]
    return sorted({float(f"{scale:.4g}") for scale in scales})
