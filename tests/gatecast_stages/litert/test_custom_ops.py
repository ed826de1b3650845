"""MediaPipe's custom ops become built-in ones, which compute what plain loops do."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from gatecast_stages.errors import InputError
from gatecast_stages.litert.custom_ops.lowering import lower_custom_ops
from gatecast_stages.litert.model import describe
from tests.support.models import LiteRtBuilder, infer
from tests.support.project import passed

SHAPE = (1, 6, 8, 3)
SAME, VALID = 1, 2


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def custom(net, name, inputs, shapes, options=b"", version=1):
    model = net.model
    inputs = [x if isinstance(x, int) else model.add_constant("given", x) for x in inputs]
    outputs = [model.add_tensor(name, shape) for shape in shapes]
    code = schema.BuiltinOperator.CUSTOM
    model.model.operatorCodes.append(schema.OperatorCodeT(code, name.encode(), version, code))
    op = schema.OperatorT(len(model.model.operatorCodes) - 1, inputs, outputs)
    op.customOptions = np.frombuffer(options, np.uint8)
    model.ops.append(op)
    return outputs


def lowered(net, output, folder):
    net.model.subgraph.outputs = [output]
    assert lower_custom_ops(net.model)
    net.model.write(folder / "net.tflite")
    return infer(folder / "net.tflite", sample(*net.model.shape(net.model.subgraph.inputs[0])))[0]


def enlarged(net, x, size=2, padding=SAME):
    _, height, width, channels = net.model.shape(x)
    extra = 0 if padding == SAME else size - 2
    inputs = [x, net.normal(4, size, size, channels, fan_in=channels), net.normal(4)]
    shape, options = (1, 2 * height + extra, 2 * width + extra, 4), struct.pack("3i", padding, 2, 2)
    return custom(net, "Convolution2DTransposeBias", inputs, [shape], options)[0]


def pool_options(height, width):
    return struct.pack("10i", SAME, width, height, width, height, 0, 0, 0, 0, 0)


def bilinear(picture, x, y):
    total = np.zeros(picture.shape[-1])
    for row, column in np.ndindex(picture.shape[:2]):
        total += max(1 - abs(x - column), 0) * max(1 - abs(y - row), 0) * picture[row, column]
    return total


@pytest.mark.parametrize(("size", "padding"), [(2, SAME), (4, SAME), (3, VALID)])
def test_a_transposed_convolution_is_the_one_that_xnnpack_runs(tmp_path, size, padding):
    net = LiteRtBuilder(*SHAPE)
    y = enlarged(net, net.input, size, padding)
    (expected,) = infer(net.save(tmp_path / "custom.tflite", y), sample(*SHAPE))
    np.testing.assert_allclose(lowered(net, y, tmp_path), expected, atol=1e-5)


@pytest.mark.parametrize(("height", "width"), [(2, 2), (3, 2)])
def test_unpooling_puts_each_maximum_back(tmp_path, height, width):
    net, options = LiteRtBuilder(*SHAPE), pool_options(height, width)
    small = (1, 6 // height, 8 // width, 3)
    pair = custom(net, "MaxPoolingWithArgmax2D", [net.input], [small, small], options)
    (y,) = custom(net, "MaxUnpooling2D", pair, [SHAPE], options)
    windows = sample(*SHAPE).reshape(small[1], height, small[2], width, 3)
    expected = windows * (windows == windows.max((1, 3), keepdims=True))
    np.testing.assert_array_equal(lowered(net, y, tmp_path), expected.reshape(SHAPE))


def test_a_window_that_hangs_over_the_edge_points_inside(tmp_path):
    net, small = LiteRtBuilder(1, 3, 3, 8), (1, 2, 2, 8)
    _, places = custom(net, "MaxPoolingWithArgmax2D", [net.input], [small] * 2, pool_options(2, 2))
    np.testing.assert_allclose(lowered(net, places, tmp_path)[0, 1, 1], 0.1)


def test_resampling_has_zeros_around_the_picture(tmp_path):
    net, points = LiteRtBuilder(2, 6, 8, 3), 3 + 4 * sample(2, 6, 8, 2)
    (y,) = custom(net, "Resampler", [net.input, points], [(2, 6, 8, 3)])
    pictures = sample(2, 6, 8, 3)
    expected = [bilinear(pictures[at[0]], *points[at]) for at in np.ndindex(2, 6, 8)]
    np.testing.assert_allclose(lowered(net, y, tmp_path).reshape(-1, 3), expected, atol=1e-5)


MATRIX = np.float32([[[1.2, -0.5, 0, 1.1], [0.4, 1.3, 0, -0.7], [0, 0, 1, 0], [0, 0, 0, 1]]])


def test_a_picture_is_warped_by_the_centres_of_its_pixels(tmp_path):
    net = LiteRtBuilder(*SHAPE)
    (y,) = custom(net, "TransformTensorBilinear", [net.input, MATRIX], [(1, 4, 5, 3)], version=2)
    points = [(MATRIX[0] @ [c + 0.5, r + 0.5, 0, 1])[:2] - 0.5 for r, c in np.ndindex(4, 5)]
    picture = sample(*SHAPE)[0]
    expected = [bilinear(picture, x, y) * (0 <= x <= 7 and 0 <= y <= 5) for x, y in points]
    np.testing.assert_allclose(lowered(net, y, tmp_path).reshape(-1, 3), expected, atol=1e-5)


def test_landmarks_are_moved_and_keep_their_depth(tmp_path):
    net, expected = LiteRtBuilder(1, 5, 3), sample(1, 5, 3)
    (y,) = custom(net, "TransformLandmarks", [net.input, MATRIX], [(1, 5, 3)], version=2)
    expected[..., :2] = expected[..., :2] @ MATRIX[0, :2, :2].T + MATRIX[0, :2, 3]
    np.testing.assert_allclose(lowered(net, y, tmp_path), expected, atol=1e-5)


def test_a_crop_holds_its_landmarks_with_its_margin_and_at_its_angle(tmp_path):
    net = LiteRtBuilder(1, 9, 3)
    options = {
        "left_rotation_idx": 1, "right_rotation_idx": 4, "target_rotation_radians": 0.3,
        "subset_idxs": [0, 2, 3, 7], "output_width": 12, "output_height": 8,
        "scale_x": 2.0, "scale_y": 2.0,
    }  # fmt: skip
    packed = bytes(flexbuffers.Dumps(options))
    (y,) = custom(net, "Landmarks2TransformMatrix", [net.input], [(1, 4, 4)], packed, version=2)
    matrix, points = lowered(net, y, tmp_path)[0], sample(9, 3)[:, :2]
    inside = (points[[0, 2, 3, 7]] - matrix[:2, 3]) @ np.linalg.inv(matrix[:2, :2]).T
    np.testing.assert_allclose([inside.min(0), inside.max(0)], [[3, 2], [9, 6]], atol=1e-3)
    turn = complex(*(points[4] - points[1])) / complex(*matrix[:2, 0])
    assert np.angle(turn) == pytest.approx(0.3, abs=1e-4)


def test_options_that_are_cut_short_are_an_input_error(tmp_path):
    net = LiteRtBuilder(*SHAPE)
    (y,) = custom(net, "MaxUnpooling2D", [net.input] * 2, [SHAPE], b"\1")
    with pytest.raises(InputError, match=r"MaxUnpooling2D at .* is not as MediaPipe writes it"):
        lowered(net, y, tmp_path)


def segmenter(net):
    net.model.subgraph.outputs = [enlarged(net, net.conv(net.input, 8, relu=True))]


def detector(net):
    """An SSD as older converters wrote it, with no shapes for its outputs."""

    def head(width):
        shape = (1, 48, width)
        return net.op("RESHAPE", net.conv(net.input, width), np.int32(shape), shape=shape)

    options = {
        "max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2,
        "nms_score_threshold": 0.3, "nms_iou_threshold": 0.5,
        "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0,
    }  # fmt: skip
    anchors = np.float32([(r / 6, c / 8, 0.1, 0.1) for r, c in np.ndindex(6, 8)])
    inputs = [head(4), net.op("LOGISTIC", head(3)), anchors]
    packed = bytes(flexbuffers.Dumps(options))
    name = "TFLite_Detection_PostProcess"
    net.model.subgraph.outputs = custom(net, name, inputs, [()] * 4, packed)


def built(project, network, targets):
    network(net := LiteRtBuilder(*SHAPE))
    net.model.write(project.folder / "net.tflite")
    project.samples("samples.npy", 64, *SHAPE)
    config = "model: net.tflite\ndata: {calibration: samples.npy}\ngate: {latency: off}\n"
    return passed(project.run(f"{config}targets: {targets}"))


def test_a_file_with_a_custom_op_and_no_signature_is_quantized(project):
    ops = describe(built(project, segmenter, "[litert-int8]").artifact).ops
    assert ops.keys() == {"QUANTIZE", "CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE"}


def test_an_older_ssd_keeps_its_head_and_learns_its_shapes(project):
    outputs = describe(built(project, detector, "[litert]").artifact).signature.outputs
    assert [spec.shape for spec in outputs] == [(1, 5, 4), (1, 5), (1, 5), (1,)]


@pytest.mark.long
@pytest.mark.parametrize("network", [segmenter, detector])
def test_such_files_reach_onnx(project, network):
    assert built(project, network, "[onnx]").artifact.suffix == ".onnx"
