"""Each failure ends with a command, which is pasted here and has to work."""

import shlex

import pytest
from typer.testing import CliRunner

from gatecast.commands.root import app
from tests.gatecast_stages.openvino.building import needs_bfloat16
from tests.support.clock import time_models_at
from tests.support.models import onnx_dense

DATA = "model: my net.onnx\ndata: {calibration: samples.npy}\n"
EXACT = "gate: {min_cosine: 0.9999999}"


@pytest.fixture
def paste(project, monkeypatch):
    """Runs a command, and gives its exit status and the last line that it printed."""
    onnx_dense(project.folder / "my net.onnx")
    project.samples("samples.npy", 24, 256)
    monkeypatch.chdir(project.folder)

    def run(line):
        done = CliRunner().invoke(app, shlex.split(line)[1:])
        return done.exit_code, done.stdout.splitlines()[-1].strip()

    return run


@pytest.mark.parametrize(
    ("config", "ms", "advised"),
    [
        ("targets: [onnx-dynamic]", 20, "--target best --set targets.best.among=onnx"),
        (f"targets: [onnx-dynamic]\n{EXACT}", 4, "--target best"),
        (f"targets: [onnx-dynamic: {{{EXACT}}}]", 4, "targets.best.gate="),
        ("targets: [onnx-dynamic: {max_error: 0.001}]", 4, 'best.verify={"max_error": 0.001}'),
        pytest.param(
            "targets: [openvino: {compute: bfloat16, max_error: 0.001}]\ngate: {latency: off}",
            4,
            "precision.compute=float32",
            marks=needs_bfloat16,
        ),
        ("stages: [{quantize: {id: shrink, mode: dynamic}}, verify]", 20, "--target best"),
        ("targets: [onnx-dynamic]\ngate: {min_cosine: 1, latency: off}", 4, "--target onnx"),
        ("targets: [onnx-dynamic: {gate: {max_ratio: 0.2}}]", 4, "gate.latency=warn"),
        ("stages: [quantize: {mode: dynamic, gate: {max_ratio: 0.2}}, verify]", 4, "latency=warn"),
        (
            "targets: [onnx: {as: board, gate: {max_size_mb: 0.1}}]",
            4,
            "board.gate.max_size_mb=0.29",
        ),
        ("targets: [best: {among: onnx-dynamic, gate: {max_latency_ms: 1}}]", 4, "latency=warn"),
    ],
)
def test_the_next_step_of_a_config_works(project, paste, monkeypatch, config, ms, advised):
    time_models_at(monkeypatch, lambda model: ms if model.quantized else 10)
    project.write("net.yaml", DATA + config)
    among = " --set gate.reproducer=off"
    status, command = paste(f"gatecast run net.yaml{among}")
    assert status == 3
    assert advised in command
    status, last = paste(command)
    assert status == 0
    assert last.startswith("Against the source: ")


def test_the_next_step_of_a_bare_model_keeps_its_arguments(project, paste, monkeypatch):
    time_models_at(monkeypatch, lambda model: 20 if model.quantized else 10)
    options = "--out 'my out' --set targets.onnx-dynamic.gate.samples=9 --set gate.reproducer=off"
    status, command = paste(f"gatecast run 'my net.onnx' -t onnx-dynamic {options}")
    assert (status, paste(command)[0]) == (3, 0)
    assert (project.folder / "my out/my net/best/latest/model.onnx").exists()
