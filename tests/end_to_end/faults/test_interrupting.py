"""However a run or its stage ends, none of its processes stays behind, and nothing is published."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.end_to_end.faults.processes import eventually, start, working_in
from tests.support.models import onnx_classifier

STEPS = """
    import ctypes
    import os
    import signal
    import subprocess
    import time
    from pathlib import Path

    def hangs(source, destination):
        subprocess.Popen(["sleep", "900"])
        Path("pid").write_text(str(os.getpid()))
        Path("started").touch()
        ctypes.PyDLL(None).sleep(900)  # With the interpreter's lock held, as converters do.

    def crashes_beside_a_fork(source, destination):
        if not os.fork():
            time.sleep(900)
        ctypes.string_at(0)

    def is_killed_for_memory(source, destination):
        if (score := Path("/proc/self/oom_score_adj")).exists():
            Path("score").write_text(score.read_text())
        os.kill(os.getpid(), signal.SIGKILL)

    def is_refused_memory(source, destination):
        bytearray(1 << 60)
"""


def write_config(project, function):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("step.py", STEPS)
    chain = f"stages: [python: {{call: 'step.py:{function}'}}]"
    project.write("model.yaml", f"model: tiny.onnx\ngate: {{reproducer: 'off'}}\n{chain}")


def hanging(project):
    """The run, and the process of its stage."""
    write_config(project, "hangs")
    run = start(project, "run", "model.yaml", "--json")
    eventually(lambda: (project.folder / "started").exists() or run.poll() is not None)
    assert "sleep" in [process.name() for process in working_in(project.folder)]
    return run, psutil.Process(int((project.folder / "pid").read_text()))


def ending(project, run):
    printed, complaints = run.communicate()
    eventually(lambda: not working_in(project.folder), seconds=60)
    assert "Traceback" not in complaints
    assert not (project.out / "model" / "custom").exists()
    return run.returncode, printed


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stopped_run_leaves_no_process(project, stop, status):
    run, _ = hanging(project)
    run.send_signal(stop)
    assert ending(project, run) == (status, "")


def test_a_killed_run_leaves_none_even_if_its_worker_cannot_help(project):
    run, stage = hanging(project)
    if sys.platform == "linux":
        stage.parent().kill()
    run.kill()
    assert ending(project, run) == (-9, "")


def test_a_stage_that_breaks_is_that_stages_error_and_no_more(project):
    for function, cause in {
        "crashes_beside_a_fork": "SIGSEGV",
        "is_killed_for_memory": "for want of memory",
        "is_refused_memory": "MemoryError",
    }.items():
        write_config(project, function)
        status, printed = ending(project, start(project, "run", "model.yaml", "--json"))
        (stage,) = json.loads(printed)["builds"][0]["stages"]
        assert (status, stage["id"]) == (1, "python") and cause in stage["cause"]
    if Path("/proc/self/oom_score_adj").exists():
        assert int((project.folder / "score").read_text()) == 1000
