"""How pixels are scaled is stated or asked for, and never guessed."""

import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

import gatecast
from gatecast.planning.scaling import name_of_scaling
from gatecast.repairs import precision
from gatecast.repairs.repair import editing_step
from gatecast_stages.artifact import ImageSteps
from tests.gatecast_stages.openvino.building import needs_bfloat16
from tests.support.clock import time_models_at
from tests.support.models import OnnxBuilder, onnx_classifier
from tests.support.project import passed

QUICK = ("gate.latency=off", "gate.repair=false")
CHOICES = ("--image NAME", "imagenet", "0..1", "-1..1", "0..255")


@pytest.fixture
def photos(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    onnx_classifier(project.folder / "m.onnx")
    (project.folder / "photos").mkdir()
    pictures = np.random.default_rng(0).integers(0, 256, (32, 16, 16, 3), np.uint8)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(project.folder / "photos" / f"{number}.png")
    return pictures


def run(*targets, model="m.onnx", overrides=(), **options):
    return gatecast.run(model, targets=targets, overrides=[*QUICK, *overrides], **options)


def manifest(build):
    return json.loads(build.artifact.with_name("manifest.json").read_text())


@pytest.mark.parametrize(
    ("targets", "data"),
    [
        (["onnx", "onnx-int8"], {"data": "photos"}),
        (["onnx-dynamic"], {"data": "photos"}),
        (["onnx-int8"], {"data": "photos", "overrides": ["data.image.fit=letterbox"]}),
        (["onnx-int8"], {"data": "photos", "overrides": ["data.image={resize: 20, crop: 16}"]}),
        (["onnx-weight-only"], {"evaluation": "photos"}),
        (["onnx"], {"overrides": ["targets.onnx.fold_normalisation=true"]}),
    ],
)
def test_what_rests_on_an_unstated_scaling_stops_before_any_stage(project, photos, targets, data):
    result = run(*targets, **data)
    assert result.exit_status == 2 and not list(project.out.rglob("latest"))
    for build in result.builds:
        assert [stage.id for stage in build.stages] == ["load"]
        assert all(choice in build.message for choice in CHOICES)
        assert "likely" not in build.message


def test_a_stated_scaling_reaches_the_manifest_and_compare_asks_for_it_too(project, photos):
    build = passed(run("onnx-int8", data="photos", image="imagenet"))
    assert manifest(build)["image"]["std"] == [0.229, 0.224, 0.225]
    compare = ("compare", "m.onnx", build.artifact, "-d", "photos", "--set", QUICK[0])
    refused = project.cli(*compare)
    assert refused.returncode == 2 and "--image NAME" in refused.stderr
    assert project.cli(*compare, "--image", "imagenet").returncode == 0


@pytest.mark.parametrize("framing", [[], ["data.image.fit=letterbox"]])
def test_a_float_conversion_needs_no_scaling_and_publishes_none(photos, framing):
    build = passed(run("onnx", data="photos", overrides=["targets.onnx.package={}", *framing]))
    assert manifest(build)["image"] is None
    assert not build.artifact.with_name("preprocessing.json").exists()


def test_check_asks_only_of_a_model_that_takes_floats(project, photos):
    net = OnnxBuilder(1, 3, 16, 16)
    net.input.dtype = ir.DataType.UINT8
    net.save(project.folder / "bytes.onnx", net.head(net.op("Cast", net.input, to=1), 3), 1, 10)
    rest = ("-t", "onnx-int8", "-d", "photos")
    assert project.cli("check", "bytes.onnx", *rest).returncode == 0
    refused = project.cli("check", "m.onnx", *rest)
    assert refused.returncode == 2 and all(choice in refused.stderr for choice in CHOICES)
    assert project.cli("check", "m.onnx", *rest, "--image", "-1..1").returncode == 0


def test_a_config_that_declares_a_float_picture_is_refused_at_planning(project, photos):
    inputs = "inputs: {x: {shape: [1, 3, 16, 16], dtype: float32}}"
    text = f"model: m.onnx\n{inputs}\ndata: {{calibration: photos}}\ntargets: [onnx, onnx-int8]"
    config = project.write("model.yaml", text)
    with pytest.raises(gatecast.InputError, match="--image NAME"):
        gatecast.load(config)
    assert gatecast.load(config, targets=["onnx"]) and gatecast.load(config, ["data.image={}"])


@pytest.mark.parametrize(
    ("written", "overrides", "flag", "expected"),
    [
        ("{}", [], None, (None, 0, 1, None)),
        ("0..1", [], None, (None, 0, 1, None)),
        ("0..255", [], None, (1, 0, 1, None)),
        ("-1..1", ["data.image.fit=letterbox"], None, (None, 0.5, 0.5, "letterbox")),
        ("{scaling: 0..255, mean: 120}", [], None, (1, 120, 1, None)),
        ("{scale: 1, mean: 9, fit: crop}", [], "-1..1", (None, 0.5, 0.5, "crop")),
        ("imagenet", ["data.image={fit: crop}"], "0..255", (1, 0, 1, "crop")),
    ],
)
def test_names_and_keys_combine(project, photos, written, overrides, flag, expected):
    config = project.write("m.yaml", f"model: m.onnx\ntargets: [onnx]\ndata:\n  image: {written}")
    steps = gatecast.load(config, overrides, image=flag).project.config.data.image.steps
    assert (steps.scale, steps.mean, steps.std, steps.fit) == expected


def test_an_unknown_name_is_refused(photos):
    with pytest.raises(gatecast.InputError, match='Did you mean "imagenet"'):
        gatecast.load("m.onnx", ["data.image=ImageNet"], ["onnx"])
    with pytest.raises(gatecast.InputError, match=r"--image: .* Choose from: imagenet, 0\.\.1"):
        gatecast.load("m.onnx", targets=["onnx"], image="0-1")


def knowing(project, scaled):
    """Writes a classifier each of whose classes is one of these pictures."""
    known = np.float32(scaled.transpose(0, 3, 1, 2).reshape(32, -1))
    net = OnnxBuilder(1, 3, 16, 16)
    gaps = net.op("Sub", net.op("Flatten", net.input), known)
    nearness = net.op("Exp", net.op("Mul", net.op("Abs", gaps), np.float32(-20)))
    scores = net.op("MatMul", nearness, np.full((768, 1), 0.02, np.float32))
    net.save(project.folder / "m.onnx", net.op("Softmax", net.op("Transpose", scores)), 1, 32)


def test_the_scaling_that_a_classifier_responds_to_is_named(project, photos):
    knowing(project, photos / 127.5 - 1)
    assert "likely to be -1..1:" in run("onnx-int8", data="photos").builds[0].message


def test_labels_that_belie_the_stated_scaling_stop_a_quantization(project, photos):
    knowing(project, photos / 127.5 - 1)
    project.write("set.csv", "".join(f"photos/{n}.png,{n}\n" for n in range(32)))
    options = {"evaluation": "set.csv", "overrides": ["targets.onnx-float16.gate.tolerance=100"]}
    result = run("onnx-float16", image="0..255", **options)
    (build,) = result.builds
    assert result.exit_status == 2 and "either `data.image` or the labels" in build.message
    passed(run(build.next_step.target, image="0..255", evaluation="set.csv"))
    passed(run("onnx-float16", image="-1..1", **options))


@needs_bfloat16
def test_such_labels_leave_a_float_target_in_float32(project, photos, monkeypatch):
    halving = editing_step(lambda step: step.with_options(compute="bfloat16"))  # Without a timing.
    monkeypatch.setattr(precision, "REPAIRS", (replace(precision.REPAIRS[0], change=halving),))
    time_models_at(monkeypatch, lambda model: 4 if "bf16" in model.settings.values() else 10)
    project.write("set.csv", "".join(f"photos/{n}.png,{n % 10}\n" for n in range(32)))
    data = "data: {calibration: photos, evaluation: set.csv, image: 0..1}"
    config = f"model: m.onnx\n{data}\ngate: {{tolerance: 100}}\ntargets: [openvino]"
    assert any("float32 instead" in text for text in passed(project.run(config)).warnings)
    forced = config.replace("[openvino]", "[openvino: {compute: bfloat16}]")
    step = project.run(forced).builds[0].next_step
    passed(project.run(forced, *step.overrides))


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ({"resize": 8}, "0..1"),
        ({"scale": 1 / 255, "mean": (0.5,) * 3, "std": (0.5,) * 3}, "-1..1"),
        ({"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}, "imagenet"),
        ({"mean": 0.45, "std": 0.225}, None),
    ],
)
def test_an_architecture_s_scaling_is_known_by_its_figures(steps, name):
    assert name_of_scaling(ImageSteps(**steps)) == name
