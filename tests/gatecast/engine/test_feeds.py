"""What is said about data that the model does not explain."""

import sys
import zipfile

import pytest
from PIL import Image

from gatecast import InputError
from tests.support.models import OnnxBuilder, classifier_project, onnx_classifier
from tests.support.project import passed, stages

PACKAGE = "gate: {latency: off}\nstages: [verify, package]"


@pytest.mark.parametrize("labelled", ["", ", evaluation: one.csv"])
def test_a_class_file_of_the_wrong_length_is_bad_input(project, labelled):
    onnx_classifier(project.folder / "tiny.onnx")
    Image.new("RGB", (16, 16), "teal").save(project.folder / "one.png")
    project.write("one.csv", "one.png,3")
    project.write("names.txt", "\n".join("abcdefghi"))
    result = project.run(f"model: tiny.onnx\ndata: {{classes: names.txt{labelled}}}\n{PACKAGE}")
    assert result.exit_status == 2 and not list(project.out.rglob("latest"))
    assert "model.yaml:2: 9 classes are named, but the model scores 10" in result.builds[0].message


@pytest.mark.parametrize("chain", ["[verify]", "[verify, package: {labels: ten.txt}]"])
def test_classes_that_are_not_published_need_not_fit_the_output(project, chain):
    onnx_classifier(project.folder / "embedder.onnx")
    project.write("names.txt", "cat\ndog")
    project.write("ten.txt", "\n".join("abcdefghij"))
    config = f"model: embedder.onnx\ndata: {{classes: names.txt}}\nstages: {chain}"
    assert not passed(project.run(config, "gate.latency=off")).warnings


def test_new_class_names_rerun_only_the_stage_that_embeds_them(project):
    start = classifier_project(project, "litert", width=4)
    config = f"{start}stages: [calibrate, quantize, metadata, verify]"
    for names in ("abcdefghij", "klmnopqrst"):
        project.write("names.txt", "\n".join(names))
        settings = ("data.classes=names.txt", "gate.latency=off", "gate.repair=false")
        build = passed(project.run(config, *settings, image="0..1"))
        with zipfile.ZipFile(build.artifact) as model:
            assert model.read("labels.txt").decode().split() == list(names)
    rows = stages(build)
    assert rows["calibrate"].cached and rows["quantize"].cached and rows["quantize"].timing_cached
    assert not rows["metadata"].cached


def test_classes_that_are_not_the_scores_give_a_package_with_a_warning(project):
    net = OnnxBuilder(1, 3, 8, 8)
    net.save(project.folder / "tiny.onnx", net.conv(net.input, 3, 2), 1, 2, 8, 8)
    project.write("names.txt", "road\nsky")
    build = passed(project.run(f"model: tiny.onnx\ndata: {{classes: names.txt}}\n{PACKAGE}"))
    assert "it has no labels" in build.warnings[-1]


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems take only UTF-8")
def test_a_name_that_is_not_utf8_is_shown_and_is_bad_input(project):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("photos/caf\udce9/one.png", "no picture")
    project.write("names.json", '["caf\\udce9"]')
    for data, words in {
        "calibration: photos": "caf\\\\udce9/one.png is not a readable picture",
        "evaluation: photos": "is not UTF-8",
        "classes: names.json": "is not UTF-8",
    }.items():
        result = project.run(f"model: tiny.onnx\ndata: {{{data}}}\n{PACKAGE}")
        assert result.exit_status == 2 and words in result.model_dump_json()
    project.out = project.folder / "caf\udce9"
    with pytest.raises(InputError, match="is not UTF-8"):
        project.run()
