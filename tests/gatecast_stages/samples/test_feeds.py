"""Data that a config names, through a whole build."""

import numpy as np
import pytest
from PIL import Image

from tests.support.models import infer, onnx_classifier
from tests.support.project import passed, stages

GENERATORS = """
    import numpy as np

    def representative_dataset():
        scale = float(open("scale.txt").read())
        for _ in range(16):
            yield [scale * np.random.rand(1, 3, 16, 16).astype(np.float32)]

    def loader():
        return [(np.random.rand(n, 3, 16, 16), np.arange(n)) for n in (4, 3)]

    def misnamed():
        yield {"image": np.zeros((3, 16, 16))}

    def empty():
        return []
"""


def config(project, data, target="onnx-int8"):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("feed.py", GENERATORS)
    gate = "gate: {latency: off, min_cosine: 0.97}"
    return f"model: tiny.onnx\ndata: {data}\ntargets: [{target}]\n{gate}"


def test_a_generator_is_run_every_time_and_known_by_what_it_yields(project):
    data = "{calibration: python:feed.py:representative_dataset, evaluation: python:feed.py:loader}"
    project.write("scale.txt", "1")
    first = stages(passed(project.run(config(project, data), "verify.max_drop=1")))
    assert first["calibrate"].facts["samples"] == 16
    assert first["verify"].fidelity["samples"] == 7
    assert "top1" in first["verify"].fidelity["scores"]
    assert stages(project.run().builds[0])["calibrate"].cached
    project.write("scale.txt", "2")
    assert not stages(project.run().builds[0])["calibrate"].cached


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("python:feed.py:misnamed", "in item 1, has no x, but image"),
        ("python:feed.py:empty", "yielded no samples"),
        ("words.txt", "the model brings no tokenizer"),
    ],
)
def test_data_that_cannot_feed_the_model_is_bad_input(project, data, words):
    project.write("words.txt", "just some words")
    result = project.run(config(project, f"{{calibration: '{data}'}}"))
    assert result.exit_status == 2
    assert words in result.builds[0].message


def test_class_folders_are_scored(project):
    text = config(project, "{evaluation: photos, classes: classes.txt}", "onnx")
    names = list("jihgfedcba")
    project.write("classes.txt", "\r\n".join(["# ours", "Label", *names]))
    best = infer(project.folder / "tiny.onnx", np.ones((1, 3, 16, 16), np.float32))[0].argmax()
    for number, name in enumerate([names[best]] * 3 + [names[best - 1]]):
        (project.folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), "white").save(project.folder / "photos" / name / f"{number}.png")
    scores = stages(passed(project.run(text)))["verify"].fidelity["scores"]
    assert scores["top1"]["candidate"] == 0.75


@pytest.mark.long
def test_the_config_can_add_packages_for_its_own_code(project):
    text = config(project, "{calibration: python:extra.py:samples}")
    code = "import einops, numpy\nsamples = lambda: einops.repeat(numpy.eye(16), 'h w -> 4 3 h w')"
    project.write("extra.py", code)
    assert "einops" in project.run(text).builds[0].message
    build = passed(project.run(None, "requirements=[einops]", "gate.outputs=off"))
    assert stages(build)["calibrate"].facts["samples"] == 4
