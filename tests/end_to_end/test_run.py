import json

import numpy as np
import pytest

from tests.support.models import CLASSIFIERS, classifier_project, infer
from tests.support.project import passed, stages

FORMATS = pytest.mark.parametrize("format", ["onnx", "litert"])


@FORMATS
def test_a_model_reaches_int8_and_is_published(project, format):
    start = classifier_project(project, format)
    project.write("model.yaml", f"{start}targets: [{format}-int8]\ngate: {{latency: warn}}")
    done = project.cli("run", "model.yaml", "--json")
    assert done.returncode == 0, done.stderr
    (build,) = json.loads(done.stdout)["builds"]
    rewrites = ["pad-channels"] if format == "onnx" else []
    assert [s["id"] for s in build["stages"]] == [
        "optimize",
        *rewrites,
        "calibrate",
        "quantize",
        "verify",
    ]
    calibrate, quantize = build["stages"][-3:-1]
    assert calibrate["facts"]["samples"] == 24
    assert calibrate["ratio"] is None
    assert quantize["interval"][0] <= quantize["ratio"] <= quantize["interval"][1]

    source = project.folder / CLASSIFIERS[format][1]
    published = project.out / "model" / f"{format}-int8" / "latest" / f"model{source.suffix}"
    assert build["artifact"] == str(published)
    assert published.stat().st_size < source.stat().st_size / 2
    sample = np.load(project.folder / "samples.npy")[:1]
    np.testing.assert_allclose(infer(published, sample)[0], infer(source, sample)[0], atol=0.15)
    manifest = published.with_name("manifest.json").read_text()
    assert json.loads(manifest)["format_version"] == 1
    assert str(project.folder.parent) not in manifest


@FORMATS
def test_a_second_run_repeats_nothing(project, format):
    config = (
        f"{classifier_project(project, format)}targets: [{format}-int8]\ngate: {{latency: warn}}"
    )
    first, second = passed(project.run(config)), passed(project.run())
    assert not any(stage.cached for stage in first.stages)
    assert all(stage.cached for stage in second.stages)
    assert stages(second)["quantize"].timing_cached
    assert stages(second)["quantize"].ratio == stages(first)["quantize"].ratio
    assert not any(stage.cached for stage in passed(project.run(cache=False)).stages)
