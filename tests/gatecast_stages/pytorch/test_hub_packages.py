"""Detectors and text models from transformers, from their folder to a package that runs."""

import json
import subprocess
import sys

import numpy as np
import pytest

from gatecast.workers.toolchains import Toolchain
from tests.support.models import infer
from tests.support.project import passed

CHAIN = "stages: [{export: {to: onnx}}, verify, package]\ngate: {latency: off}"


@pytest.mark.long
def test_a_detector_takes_pictures_of_any_size_and_names_its_classes(project):
    model = passed(project.run(f"model: detr\n{CHAIN}")).artifact
    picture, *wanted = np.load("detr.npz").values()
    for found, expected in zip(infer(model, picture)[:2], wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert model.with_name("labels.txt").read_text() == "cat\ndog\nno object\n"


def test_a_text_model_without_a_length_limit_is_packaged_with_labels_and_tokenizer(project):
    project.write("texts.txt", "a good film\nthe plot was very very very very very very bad\n")
    config = f"model: xlnet\ndata: {{calibration: texts.txt}}\n{CHAIN}"
    model = passed(project.run(config)).artifact
    assert model.with_name("labels.txt").read_text() == "other\nname\n"
    settings = model.with_name("tokenizer") / "tokenizer_config.json"
    assert json.loads(settings.read_text())["model_max_length"] > 512
    assert not any(str(project.folder) in f.read_text() for f in settings.parent.iterdir())
    assert "tokenizer/tokenizer.json" in model.with_name("SHA256SUMS").read_text()

    again = f"model: {model}\nname: again\ndata: {{calibration: texts.txt, processor: xlnet}}"
    copy = passed(project.run(f"{again}\nstages: [package]")).artifact
    vocabularies = (path.with_name("tokenizer") / "tokenizer.json" for path in (model, copy))
    assert next(vocabularies).read_bytes() == next(vocabularies).read_bytes()

    # No toolchain has both transformers and ONNX Runtime, so this one borrows ours.
    script = f"import runpy, sys; sys.path += {sys.path}; del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0])"
    (toolchain := Toolchain("processors")).install(print)
    command = [toolchain.python, "-c", script, model.with_name("usage.py"), "a good film"]
    lines = subprocess.check_output(command, text=True).splitlines()
    (logits,) = np.load("xlnet.npz").values()
    found = [float(line.split()[0]) for line in lines]
    np.testing.assert_allclose(found, logits[0].max(-1), atol=1e-4)
    assert [line.split()[1] for line in lines] == [
        ("other", "name")[i] for i in logits[0].argmax(1)
    ]
