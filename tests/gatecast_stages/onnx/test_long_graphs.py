"""Work grows in step with the number of ops. It is counted in calls, which no load disturbs."""

import cProfile
from types import SimpleNamespace

import numpy as np
import pytest

from gatecast_stages.calibration.probes import ExtremeProbes
from gatecast_stages.graph import Probe
from gatecast_stages.litert.rewrites import hard_swish
from gatecast_stages.onnx import joined_probes, optimize
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.stage import Job
from tests.support.long_graphs import BLOCKS, SHAPE, long_litert, long_onnx
from tests.support.models import infer
from tests.support.project import passed


def calls(stage, path):
    job = Job(None, path.with_stem("result"), path.parent, print, SimpleNamespace(path=path))
    with cProfile.Profile() as profile:
        stage(job)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("block", BLOCKS)
def test_optimize_does_the_same_work_for_each_op(tmp_path, block):
    paths = [long_onnx(tmp_path / f"{nodes}.onnx", block, nodes) for nodes in (8, 60, 240)]
    _, small, large = (calls(optimize.run, path) for path in paths)  # The first one imports.
    assert large < 4.2 * small
    if (result := tmp_path / "result.onnx").exists():
        sample = np.ones(SHAPE, np.float32)
        np.testing.assert_allclose(infer(result, sample), infer(paths[-1], sample), atol=1e-4)


def test_a_litert_rewrite_does_the_same_work_for_each_op(tmp_path):
    paths = [long_litert(tmp_path / f"{nodes}.tflite", nodes) for nodes in (60, 240)]
    small, large = (calls(hard_swish.run, path) for path in paths)
    assert large < 4.2 * small


def test_many_probes_share_a_few_outputs_and_keep_their_values(tmp_path, monkeypatch):
    editor = OnnxEditor(long_onnx(tmp_path / "net.onnx", "constants", 100))
    probes = [Probe("y", "values"), Probe("y", "max", True), *ExtremeProbes(editor.graph).probes]
    editor.instrument(probes, apart := tmp_path / "apart.onnx")
    monkeypatch.setattr(joined_probes, "MANY", 100)
    runner, sample = editor.probed(probes, OnnxRunner, apart), np.ones(SHAPE, np.float32)
    assert len(OnnxRunner.run(runner, [sample])) < 8
    for found, expected in zip(runner.run([sample]), infer(apart, sample), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.long
def test_twenty_thousand_ops_are_built_with_progress(project):
    long_onnx(project.folder / "long.onnx", "constants", 20_000)
    config = "model: long.onnx\ntargets: [onnx]\ngate: {latency: off, time_limit: 120}"
    done = project.cli("run", project.write("model.yaml", config))
    assert "optimize: round 1, on 20,001 ops" in done.stderr
    assert not passed(project.run()).stages[0].repairs
