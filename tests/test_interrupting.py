"""However a run is stopped, none of its processes stays behind, and nothing is published."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.models import onnx_classifier

STEP = """
    import subprocess
    from pathlib import Path

    def edit(source, destination):
        helper = subprocess.Popen(["sleep", "900"])
        Path("started").touch()
        helper.wait()
"""


def eventually(condition):
    deadline = time.monotonic() + 600  # The first test on a machine installs a toolchain.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_leaves_no_process(project, stop, status):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("step.py", STEP)
    project.write("model.yaml", "model: tiny.onnx\nstages: [python: {call: 'step.py:edit'}]")
    run = subprocess.Popen(
        [sys.executable, "-m", "gatecast", "run", "model.yaml", "--json"],
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    eventually(lambda: (project.folder / "started").exists() or run.poll() is not None)
    family = psutil.Process(run.pid).children(recursive=True)
    assert "sleep" in [member.name() for member in family]
    run.send_signal(stop)
    printed, complaints = run.communicate()
    eventually(lambda: all(map(has_ended, family)))
    assert (run.returncode, printed) == (status, "")
    assert "Traceback" not in complaints
    assert not project.out.exists()
