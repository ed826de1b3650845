"""Nightly builds of real models, one night after another."""

import json
import os

import numpy as np
import pytest
from PIL import Image

import gatecast
from gatecast.engine import chain, source
from gatecast.monitor import Monitor
from gatecast_stages.errors import StageError
from tests.support.models import OnnxBuilder, infer, onnx_classifier
from tests.support.project import passed, stages

STEP = """
    import onnx
    from onnx.helper import make_node

    def edit(source, destination):
        model = onnx.load(source)
        graph = model.graph
        tail = next(node for node in graph.node if node.op_type == "GlobalAveragePool")
        position = list(graph.node).index(tail)
        for number in range({waste}):  # A window of one changes no value, but takes time.
            name = f"waste{{number}}"
            pool = make_node("LpPool", [tail.input[0]], [name], kernel_shape=[1, 1], p=1)
            graph.node.insert(position + number, pool)
            tail.input[0] = name
        onnx.save(model, destination)
"""
UNTIMED = "model: tiny.onnx\ntargets: [onnx]\ngate: {latency: 'off'}\nretry_delay: 0\n"


class Notes(Monitor):
    def __init__(self):
        self.retries = []

    def note(self, text):
        self.retries += [text] * text.endswith("Trying again")


def link(project, name, target="onnx"):
    return os.readlink(project.out / "model" / target / name).removeprefix("versions/")


def test_three_nights_and_a_slowdown_that_its_own_gate_allows(project):
    onnx_classifier(project.folder / "tiny.onnx", side=32)
    project.write("step.py", STEP.format(waste=0))
    config = """
        model: tiny.onnx
        stages: [optimize, {python: {call: "step.py:edit", id: my-step}}, verify]
        gate: {max_ratio: 2, repair: false}
        regression: {max_ratio: 2, max_growth: 2}
    """
    first = passed(project.run(config))

    unchanged = passed(project.run(nightly=True))
    assert stages(unchanged)["optimize"].cached and stages(unchanged)["my-step"].cached
    assert not any(stage.timing_cached for stage in unchanged.stages)
    assert any(stage.timings for stage in unchanged.stages)
    assert unchanged.version == first.version

    onnx_classifier(project.folder / "tiny.onnx", side=32, seed=1)
    retrained = passed(project.run(nightly=True))
    assert link(project, "latest", "custom") == retrained.version != first.version
    assert link(project, "baseline", "custom") == first.version
    (comparison,) = retrained.comparisons
    assert comparison.timings and comparison.facts["change"] == "the weights changed"

    project.write("step.py", STEP.format(waste=20))
    (slow,) = project.run(nightly=True).builds
    assert (slow.status, slow.stopped_at) == ("rejected", "my-step")
    assert stages(slow)["my-step"].failed_checks == ("latency",)

    (allowed,) = project.run(None, "gate.max_ratio=1000", nightly=True).builds
    assert (allowed.status, allowed.stopped_at) == ("rejected", "my-step")
    assert "latency" in allowed.comparisons[0].failed_checks
    assert "first stage that differs is my-step: step.py changed" in allowed.message
    assert allowed.artifact is None and allowed.candidate.exists()
    assert link(project, "latest", "custom") == retrained.version


def test_the_baseline_catches_a_drift_until_it_is_accepted(project):
    def night(width, *overrides):
        onnx_classifier(project.folder / "tiny.onnx", width=width)
        config = UNTIMED + "regression: {max_growth: 1.2}"
        # A repair would pad the channels on some CPUs, which changes the sizes.
        return project.run(config, "gate.repair=false", *overrides, nightly=True).builds[0]

    assert [night(width).status for width in (32, 34)] == ["passed", "passed"]
    drifted = night(37)
    assert (drifted.status, drifted.stopped_at) == ("rejected", "load")
    assert [(row.id, row.verdict) for row in drifted.comparisons] == [
        ("vs published", "pass"),
        ("vs baseline", "fail"),
    ]
    assert project.cli("accept", "model").returncode == 0
    assert night(37).status == "passed"
    warned = night(64, "regression.mode=warn")
    assert warned.status == "passed" and "times as large" in warned.warnings[0]


def test_the_metric_is_compared_on_tonights_data(project):
    def model(gains):
        net = OnnxBuilder(1, 3, 8, 8)
        colour = net.op("Flatten", net.op("GlobalAveragePool", net.input))
        net.save(project.folder / "tiny.onnx", net.op("Mul", colour, np.float32(gains)), 1, 3)

    colours = ["red", "green", "blue"] * 10
    for colour in colours:
        Image.new("RGB", (8, 8), colour).save(project.folder / f"{colour}.png")
    project.write("list.txt", "".join(f"{c}.png {n % 3}\n" for n, c in enumerate(colours)))
    model(1.5)
    passed(project.run(UNTIMED + "data: {evaluation: list.txt}", nightly=True))
    model(7)  # Other outputs, and the same classes.
    assert passed(project.run(nightly=True)).comparisons[0].verdict == "pass"
    model([1, 1, -1])
    (worse,) = project.run(nightly=True).builds
    assert worse.comparisons[0].failed_checks == ("metric",)
    assert "top1 fell from 100.0%" in worse.message


def test_rollback_and_retention(project):
    versions = []
    for seed in range(4):
        onnx_classifier(project.folder / "tiny.onnx", seed=seed)
        versions.append((build := passed(project.run(UNTIMED + "keep: 2"))).version)
    kept = sorted(os.listdir(project.out / "model/onnx/versions"))
    assert kept == [versions[0], *versions[2:]]

    assert project.cli("rollback", "model").returncode == 0
    sample = project.samples("sample.npy", 1, 3, 16, 16)
    earlier = onnx_classifier(project.folder / "earlier.onnx", seed=2)
    np.testing.assert_allclose(infer(build.artifact, sample), infer(earlier, sample), atol=1e-5)
    assert f"{versions[3]}  rolled back" in project.cli("versions", "model").stdout
    assert "was rolled back" in project.run(nightly=True).builds[0].message
    assert link(project, "latest") == versions[2]

    for wrong in (["other"], ["model", "litert"], ["model", "--to", "../../.."]):
        done = project.cli("rollback", *wrong)
        assert done.returncode == 2 and "Traceback" not in done.stderr
    assert project.cli("rollback", "model", "onnx", "--to", versions[3]).returncode == 0
    assert passed(project.run(nightly=True)).version == versions[3]
    assert project.cli("rollback", "model").returncode == 0
    assert "was rolled back" in passed(project.run()).warnings[0]


def test_a_baseline_that_was_rolled_back_rejects_nothing(project):
    for width in (32, 16):
        onnx_classifier(project.folder / "tiny.onnx", width=width)
        passed(project.run(UNTIMED))
    assert [project.cli(verb, "model").returncode for verb in ("accept", "rollback")] == [0, 0]
    onnx_classifier(project.folder / "tiny.onnx", width=32, seed=1)
    assert [row.id for row in passed(project.run(nightly=True)).comparisons] == ["vs published"]


@pytest.mark.parametrize("file", ["model.onnx", "manifest.json"])
def test_a_damaged_version_is_replaced(project, file):
    onnx_classifier(project.folder / "tiny.onnx")
    first = passed(project.run(UNTIMED))
    first.artifact.with_name(file).write_text("[")
    second = passed(project.run(nightly=True))
    assert second.version != first.version
    manifest = json.loads(second.artifact.with_name("manifest.json").read_text())
    assert second.artifact.stat().st_size == manifest["model"]["size_bytes"]


def test_a_failed_download_and_an_inconclusive_gate_are_retried(project, monkeypatch):
    """Neither can be had on demand, so the first real load and the first real gate are spoiled."""
    produce, run_gate, troubles = source.run_stage, chain.run_gate, ["timing", "download"]

    def produce_after_a_failure(*arguments):
        if "download" in troubles:
            raise StageError(f"the {troubles.pop()} failed")
        return produce(*arguments)

    def gate_after_noise(*arguments):
        report, cached = run_gate(*arguments)
        if troubles and report.timings:
            report = report.model_copy(update={"inconclusive": f"the {troubles.pop()} is noisy"})
        return report, cached

    monkeypatch.setattr(source, "run_stage", produce_after_a_failure)
    monkeypatch.setattr(chain, "run_gate", gate_after_noise)
    onnx_classifier(project.folder / "tiny.onnx")
    config = UNTIMED.replace("latency: 'off'", "max_ratio: 100, repair: false")
    passed(project.run(config, nightly=True, monitor=(notes := Notes())))
    assert [text.split()[1] for text in notes.retries] == ["failed", "inconclusive"]


def test_a_crash_is_retried_and_a_rejection_is_not(project):
    notes = Notes()
    onnx_classifier(project.folder / "tiny.onnx")
    project.write(
        "step.py",
        """
        import os, shutil

        def edit(source, destination):
            if not os.path.exists("crashed"):
                os.mkdir("crashed")
                os.kill(os.getpid(), 9)
            shutil.copy(source, destination)
        """,
    )
    chain = "stages: [{python: {call: 'step.py:edit'}}, verify]"
    path = project.write("model.yaml", UNTIMED.replace("targets: [onnx]", chain))
    passed(gatecast.run(gatecast.load(path), project.out, nightly=True, monitor=notes))
    assert len(notes.retries) == 1
    rejected = project.run(None, "gate.max_size_mb=0.001", nightly=True, monitor=notes)
    assert (rejected.status, len(notes.retries)) == ("rejected", 1)
