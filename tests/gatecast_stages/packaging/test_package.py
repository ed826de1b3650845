import hashlib
import json
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from benchmarks.cases import output_of
from gatecast_stages.artifact import ImageSteps, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.packaging.labels import labels_for
from gatecast_stages.packaging.pixels import preprocessing
from gatecast_stages.samples.images import ImageReader
from tests.gatecast_stages.packaging.pictures import DATA, LABELS, scores_of, write_pictures
from tests.support.models import CLASSIFIERS, OnnxBuilder, infer, onnx_classifier
from tests.support.project import passed

QUICK = "gate: {latency: off, repair: false}\n"


def usage(folder, *arguments):
    return output_of(sys.executable, folder / "usage.py", *arguments).splitlines()


@pytest.mark.parametrize("format", ["onnx", "litert"])
@pytest.mark.parametrize("int8", [False, True])
def test_the_usage_script_gives_the_source_s_answer(project, format, int8):
    build, name, _ = CLASSIFIERS[format]
    source, pictures = build(project.folder / name), write_pictures(project)
    quantize = "quantize: {io: uint8, ranges: minmax}"
    adapted = f"adapt: {{layout: nhwc, fold_normalisation: true}}, calibrate, {quantize}"
    stages = f"stages: [{adapted if int8 else 'optimize'}, package: {{labels: labels.txt}}]"
    folder = passed(project.run(f"model: {name}\n{DATA}{QUICK}{stages}")).artifact.parent
    # The greyest picture lies inside the ranges that calibration finds.
    picture = min(pictures[:-1], key=lambda path: np.abs(np.int32(Image.open(path)) - 128).mean())
    lines = [line.split(maxsplit=1) for line in usage(folder, picture)]
    expected = scores_of(source, picture)
    error = 0.05 * float(np.ptp(expected)) if int8 else 1e-3
    assert float(lines[0][0]) == pytest.approx(expected.max(), abs=error)
    for score, label in lines:
        assert float(score) == pytest.approx(expected[LABELS.index(label)], abs=error)


@pytest.mark.parametrize(
    "steps",
    [
        {"fit": "crop"},
        {"fit": "letterbox", "fill": [114, 0, 9], "channels": "bgr"},
        {"fit": "letterbox", "anchor": "top-left", "resize": 13},
    ],
)
def test_the_usage_script_frames_a_picture_as_the_gate_did(project, steps):
    source, picture = onnx_classifier(project.folder / "m.onnx"), project.folder / "wide.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (17, 30, 3), np.uint8)).save(picture)
    data = f"data: {{calibration: wide.png, image: {json.dumps(steps | {'std': 1})}}}\n"
    folder = passed(project.run(f"model: m.onnx\n{data}{QUICK}stages: [package]")).artifact.parent
    spec = TensorSpec(name="x", dtype="float32", shape=(1, 3, 16, 16))
    (expected,) = infer(source, ImageReader([spec], ImageSteps(**steps)).read(str(picture))[None])
    found = json.loads(usage(folder, picture)[0].partition(") ")[2])
    np.testing.assert_allclose(found, expected[0, :5], atol=1e-5)
    assert json.loads((folder / "manifest.json").read_text())["image"].items() >= steps.items()


def test_a_package_is_whole_and_holds_nothing_of_this_machine(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_not_to_be_published")
    source, _ = onnx_classifier(project.folder / "tiny.onnx"), write_pictures(project)
    package = f"package: {{labels: {project.folder / 'labels.txt'}, archive: true}}"
    data = DATA.replace("pictures", str(project.folder / "pictures"))
    build = passed(project.run(f"model: {source}\n{data}{QUICK}stages: [verify, {package}]"))
    assert [stage.id for stage in build.stages] == ["verify", "package"]
    folder = build.artifact.parent
    with zipfile.ZipFile(folder / "model-custom.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert set(files) == {
        "model.onnx", "labels.txt", "preprocessing.json", "signature.json", "usage.py",
        "README.md", "SHA256SUMS", "manifest.json",
    }  # fmt: skip
    sums = dict(line.split()[::-1] for line in files["SHA256SUMS"].decode().splitlines())
    assert set(files) - set(sums) == {"SHA256SUMS", "manifest.json"}
    for name, digest in sums.items():
        assert hashlib.sha256(files[name]).hexdigest() == digest
        assert (folder / name).read_bytes() == files[name]
    for content in files.values():
        for private in (project.folder.parent, sys.prefix, "hf_not_to_be_published"):
            assert str(private).encode() not in content
    assert "samples of calibration data" in files["README.md"].decode()
    assert json.loads(files["manifest.json"])["source"]["model"] == "tiny.onnx"

    assert passed(project.run()).version == build.version
    project.write("labels.txt", "\n".join(reversed(LABELS)))
    assert passed(project.run()).version != build.version
    assert (folder / "labels.txt").read_text().splitlines() == LABELS[::-1]


def test_a_model_of_arrays_runs_on_an_npz_file_whatever_its_names(project):
    net, name = OnnxBuilder("batch", 4), 'it\'s `x` | """\n<b>'
    net.input.name = name
    net.save(project.folder / "m.onnx", net.op("Relu", net.input), "batch", 4)
    config = f"model: m.onnx\n{QUICK}targets: [onnx: {{package: {{}}}}]"
    folder = passed(project.run(config)).artifact.parent
    assert not {"labels.txt", "preprocessing.json"} & {path.name for path in folder.iterdir()}
    assert usage(folder) == ["y (1, 4) [0.0, 0.0, 0.0, 0.0]"]
    np.savez(project.folder / "x.npz", **{name: [[1, -1, 2, 3], [4, 5, 6, 7]]})
    assert usage(folder, project.folder / "x.npz") == ["y (2, 4) [1.0, 0.0, 2.0, 3.0, 4.0]"]
    (row,) = (r for r in (folder / "README.md").read_text().splitlines() if "| input" in r)
    assert (row.count("|"), row.count("`")) == (6, 4)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("package, verify", "package ends a chain"),
        ("metadata, optimize", "optimize would lose the embedded labels"),
        ("package: {labels: none.txt}", "none.txt does not exist"),
    ],
)
def test_a_chain_that_cannot_be_packaged_is_refused_at_planning(project, stages, message):
    project.write("m.tflite", "")
    with pytest.raises(InputError, match=f"model.yaml:2: .*{message}"):
        project.run(f"model: m.tflite\nstages: [{stages}]")


def test_labels_have_to_fit_the_output(project):
    scores = TensorSpec(name="y", dtype="float32", shape=(1, 2))
    assert labels_for(scores, None, ["n01440764, tench", "gold\nfish"]) == ["tench", "gold fish"]
    assert labels_for(scores, None, ["a", "b", "c"]) == []
    (file := project.folder / "labels.txt").write_bytes(b"\xef\xbb\xbfcat \r\ndog\r\n\r\n")
    assert labels_for(scores, file, ()) == ["cat", "dog"]
    for text, message in (("a\nb\nc", "has 3 labels"), ("a\n\nb\nc", "labels.txt:2: the line is")):
        with pytest.raises(InputError, match=message):
            labels_for(scores, project.write("labels.txt", text), ())


def test_preprocessing_follows_the_input():
    grey = [TensorSpec(name="x", dtype="uint8", shape=(1, 1, "height", "width"))]
    found = preprocessing(grey, grey, ImageSteps(resize=40, crop=32))
    assert (found.mode, found.layout, found.resize, found.crop) == ("L", "chw", 40, (32, 32))
    assert (found.multiply, found.add) == ((1,), (0,))
