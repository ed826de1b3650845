import json

import numpy as np
import pytest

from gatecast_stages.catalog import format_named, resolve
from tests.support.models import CLASSIFIERS, LiteRtBuilder, OnnxBuilder, infer, onnx_classifier
from tests.support.project import passed, stages

FORMATS = pytest.mark.parametrize("format", ["onnx", "litert"])
MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])
IMAGE = "image: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.25, 0.3]}"


def channels_first(format, folder):
    """As PyTorch's exporters write it: for LiteRT, with a transpose in front."""
    if format == "onnx":
        return onnx_classifier(folder / "m.onnx", batch="batch")
    net = LiteRtBuilder(None, 3, 16, 16)
    x = net.op("TRANSPOSE", net.input, np.int32([0, 2, 3, 1]), shape=(None, 16, 16, 3))
    return net.save(folder / "m.tflite", net.head(net.conv(x, 8, relu=True)))


def built(project, source, target, data=IMAGE):
    config = f"model: {source.name}\ndata: {{{data}}}\ntargets: [{target}]\ngate: {{latency: off}}"
    return project.run(config)


def described(format, path):
    return resolve(format_named(format).describe)(path)


def pixels(count=2):
    return np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3)).astype(np.float32)


def normalised(picture):
    return (picture / 255 - MEAN) / STD


def nchw(picture):
    return np.ascontiguousarray(picture.transpose(0, 3, 1, 2))


@FORMATS
@pytest.mark.parametrize(("nhwc", "fold"), [(True, False), (False, True), (True, True)])
def test_the_adapted_model_computes_the_same(project, format, nhwc, fold):
    source = channels_first(format, project.folder)
    options = f"layout: {'nhwc' if nhwc else 'source'}, fold_normalisation: {fold}"
    model = passed(built(project, source, f"{format}: {{{options}}}")).artifact
    given = pixels() if fold else normalised(pixels())
    (found,) = infer(model, given if nhwc else nchw(given))
    np.testing.assert_allclose(found, infer(source, nchw(normalised(pixels())))[0], atol=1e-4)
    description = described(format, model)
    (spec,) = description.signature.inputs
    assert (spec.name, spec.shape) == ("x", ("batch", *((16, 16, 3) if nhwc else (3, 16, 16))))
    if format == "litert":
        assert ("transpose" in description.kinds) != nhwc


def test_a_channels_last_model_keeps_its_layout(project):
    build, name, _ = CLASSIFIERS["litert"]
    source = build(project.folder / name)
    assert stages(passed(built(project, source, "litert: {layout: nhwc}")))["adapt"].facts[
        "unchanged"
    ]
    model = passed(built(project, source, "litert: {fold_normalisation: true}")).artifact
    expected = infer(source, normalised(pixels(1)))[0]
    np.testing.assert_allclose(infer(model, pixels(1))[0], expected, atol=1e-4)


def test_an_onnx_models_own_transpose_cancels(project):
    net = OnnxBuilder(1, 3, 16, 16)
    x = net.op("Relu", net.op("Transpose", net.input, perm=[0, 2, 3, 1]))
    source = net.save(project.folder / "m.onnx", x, 1, 16, 16, 3)
    model = passed(built(project, source, "onnx: {layout: nhwc}")).artifact
    assert described("onnx", model).ops == {"Relu": 1}


@FORMATS
def test_with_uint8_io_the_model_takes_a_pictures_own_bytes(project, format):
    source = channels_first(format, project.folder)
    np.save(project.folder / "s.npy", nchw(normalised(pixels(16).clip(20, 230))))
    target = f"{format}-int8: {{layout: nhwc, fold_normalisation: true, io: uint8}}"
    model = passed(built(project, source, target, f"calibration: s.npy, {IMAGE}")).artifact
    picture = pixels().clip(20, 230)
    (found,) = infer(model, picture.astype(np.uint8))
    (expected,) = infer(source, nchw(normalised(picture)))
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99
    (spec,) = json.loads(model.with_name("manifest.json").read_text())["model"]["signature"][
        "inputs"
    ]
    assert spec["encoding"]["scale"] == pytest.approx(255 * STD, rel=1e-4)
    assert spec["encoding"]["offset"] == pytest.approx(255 * MEAN, rel=1e-4)


def test_a_model_without_an_image_is_bad_input(project):
    net = OnnxBuilder(1, 8)
    source = net.save(project.folder / "m.onnx", net.op("Relu", net.input), 1, 8)
    result = built(project, source, "onnx: {layout: nhwc}")
    assert (result.exit_status, result.builds[0].stopped_at) == (2, "adapt")
    assert "no image with four axes" in result.builds[0].message
