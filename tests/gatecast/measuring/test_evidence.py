"""How much data a verdict needs, and how little disk it takes."""

import numpy as np
import pytest

import gatecast
from gatecast.measuring.model_process import Subject
from tests.support.models import OnnxBuilder, classifier_project, onnx_classifier
from tests.support.project import passed, stages

UNTIMED = "gate: {latency: off, repair: false}\n"
INT4 = "targets: [onnx-weight-only: {weights: int4}]\n"


@pytest.mark.parametrize("target", [INT4, "targets: [onnx-float16: {activations: float16}]"])
def test_a_change_that_depends_on_the_data_is_refused_without_any(project, target):
    onnx_classifier(project.folder / "net.onnx")
    with pytest.raises(gatecast.InputError, match="only real samples can show"):
        project.run(f"model: net.onnx\n{UNTIMED}{target}")


def test_eight_bit_weights_need_no_data(project):
    onnx_classifier(project.folder / "net.onnx")
    passed(project.run(f"model: net.onnx\n{UNTIMED}targets: [onnx-weight-only, onnx-float16]"))


@pytest.mark.parametrize(("target", "copies"), [(INT4, 1), ("targets: [onnx-int8]", 20)])
def test_a_handful_of_samples_is_no_evidence_however_often_it_is_repeated(project, target, copies):
    config = classifier_project(project, "onnx")
    handful = project.samples("samples.npy", 5, 3, 16, 16)
    np.save(project.folder / "samples.npy", np.repeat(handful, copies, axis=0))
    result = project.run(config + UNTIMED + target)
    assert (result.exit_status, result.builds[0].artifact) == (2, None)
    assert "Give at least 16" in result.builds[0].message


def test_evaluation_data_is_evidence_too(project):
    config = classifier_project(project, "onnx").replace("calibration", "evaluation")
    build = passed(project.run(config + UNTIMED + INT4, "gate.tolerance=100"))
    assert stages(build)["verify"].fidelity["distinct"] == 24


def test_a_few_labels_that_stay_right_do_not_excuse_a_large_change(project):
    """Rounding loses the small weights. They narrow each sample's lead, and flip none."""
    weights = np.zeros((32, 4), np.float32)
    weights[:4], weights[4:8] = 8 * np.eye(4), 0.45 * (1 - np.eye(4))
    net = OnnxBuilder(1, 32)
    net.save(
        project.folder / "net.onnx", net.op("Softmax", net.op("MatMul", net.input, weights)), 1, 4
    )
    labels, x = np.arange(12) % 4, np.zeros((12, 32), np.float32)
    x[:, :4] = np.eye(4)[labels] * np.linspace(1, 1.1, 12)[:, None]
    x[:, 4:8] = 14 * np.eye(4)[labels]
    np.savez(project.folder / "few.npz", x=x, labels=labels)
    config = f"model: net.onnx\ndata: {{evaluation: few.npz}}\n{UNTIMED}"
    unseen = "{weights: int4, quantize: {gate: {tolerance: 100}}, verify: {gate: {tolerance: 1}}}"
    (build,) = project.run(f"{config}targets: [onnx-weight-only: {unseen}]").builds
    assert (build.stopped_at, build.decisive.failed_checks) == ("verify", ("outputs",))
    assert build.decisive.fidelity["scores"]["top1"]["candidate"] == 1


def test_noise_is_no_evidence_where_nothing_reads_the_evaluation_data(project):
    config = classifier_project(project, "onnx").replace("calibration", "evaluation") + UNTIMED
    result = project.run(f"{config}stages: [quantize: {{mode: weight-only, weights: int4}}]")
    assert result.exit_status == 2
    assert "only 0 different samples" in result.builds[0].message


def test_samples_with_nothing_to_find_are_no_evidence(project):
    """Their ranges would clip every logit at zero, so that no mask is ever found."""
    net = OnnxBuilder(1, 3, 16, 16)
    logits = net.op("Conv", net.input, np.ones((1, 3, 1, 1), np.float32), np.float32([-12]))
    net.save(project.folder / "net.onnx", net.op("Sigmoid", logits), 1, 1, 16, 16)
    samples = project.samples("samples.npy", 24, 3, 16, 16)
    config = f"model: net.onnx\ndata: {{calibration: samples.npy}}\n{UNTIMED}"
    result = project.run(f"{config}targets: [onnx-int8]")
    (build,) = result.builds
    assert result.exit_status == 2 and "the source finds nothing" in build.message
    passed(project.run(f"{config}targets: [{build.next_step.target}]"))
    samples += 8 * (samples[:, :1] > 0)
    np.save(project.folder / "samples.npy", samples)
    passed(project.run(f"{config}targets: [onnx-int8]"))


def test_large_outputs_are_compared_in_parts_and_none_is_left_out(project, monkeypatch):
    """Each model gives 630 MB in all. Only the last sample makes the second one differ."""
    net = OnnxBuilder(1, 4, 2, 2)
    large = net.op("Tile", net.op("Relu", net.input), np.array([1, 4, 256, 256]))
    net.save(project.folder / "net.onnx", large, 1, 16, 512, 512)
    samples = np.abs(project.samples("samples.npy", 38, 4, 2, 2))
    samples[-1] = -7
    np.save(project.folder / "samples.npy", samples)
    step = """
        import onnx
        def edit(source, destination):
            model = onnx.load(source)
            model.graph.node[0].op_type = "Abs"
            onnx.save(model, destination)
    """
    project.write("step.py", step)
    held, call = [], Subject._call

    def measuring(subject, *arguments, **options):
        held.append(sum(f.stat().st_size for f in subject._workspace.scratch.glob("outputs-*")))
        return call(subject, *arguments, **options)

    monkeypatch.setattr(Subject, "_call", measuring)
    (build,) = project.run(
        "model: net.onnx\ndata: {evaluation: samples.npy}\ngate: {latency: off, reproducer: off}\n"
        "stages: [python: {call: 'step.py:edit', gate: {outputs: off}}, verify]",
        "verify.gate.outputs=enforce",
    ).builds
    fidelity = build.decisive.fidelity
    assert (fidelity["samples"], fidelity["outputs"]["y"]["max_error"]) == (38, 7)
    assert 0 < max(held) < 38 * 16 * 512 * 512 * 4
