"""The lock between real processes. No test depends on how long a wait takes, only on its ending."""

import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil
import pytest

from gatecast.repairs.repair import Repair, editing_step
from gatecast.system import quiet_lock
from gatecast.system.claims import claims
from gatecast.system.errors import HaltingError
from gatecast.system.quiet_lock import quietly, working
from tests.gatecast.orchestration.site import wait_for
from tests.gatecast.orchestration.test_serve import STEPS
from tests.support.models import onnx_classifier

LONG = 60
HOLDER = """
import sys
from gatecast.repairs.repair import Repair, editing_step
from gatecast.system import quiet_lock

def hold():
    print(flush=True)
    if "idle" in sys.argv:
        input()
    while True:
        pass

if "work" in sys.argv:
    with quiet_lock.working(len):
        hold()
quiet_lock.quietly(hold, len, 600, remote="remote" in sys.argv)
"""
EDIT = """
import onnx

def edit(source, destination):
    model = onnx.load(source)
    model.doc_string = "edited"
    onnx.save(model, destination)
"""


@pytest.fixture
def holder(monkeypatch, tmp_path):
    """Starts a process that holds the lock. It spins, if `idle` only once it is sent a line."""
    monkeypatch.setattr(quiet_lock, "LOOK_SECONDS", 0.15)
    (script := tmp_path / "holder.py").write_text(HOLDER)
    with ExitStack() as stack:

        def start(*words, holds=True):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            process = stack.enter_context(
                subprocess.Popen([sys.executable, script, *words], **pipes)
            )
            stack.callback(process.kill)
            assert not holds or process.stdout.readline()
            return process

        yield start


def test_a_timing_names_the_work_that_it_waits_for_and_begins_when_that_ends(holder):
    busy, notes = holder("work"), []

    def note(text):
        notes.append(text)
        busy.kill()

    assert quietly(lambda: busy.wait(LONG), note, LONG) < 0
    assert len(notes) == 1 and f"process {busy.pid} (" in notes[0] and "holder.py work" in notes[0]
    assert claims() == []


@pytest.mark.parametrize(
    ("words", "remote"),
    [("work", False), ("timing", False), ("remote idle", False), ("work idle", True)],
)
def test_the_time_limit_ends_the_wait_and_nothing_is_timed(holder, words, remote):
    busy = holder(*words.split())
    with pytest.raises(HaltingError, match=f"process {busy.pid} .* time limit of 0.6 s"):
        quietly(pytest.fail, print, 0.6, remote)


@pytest.mark.parametrize("words", [["work"], ["remote"], ["work", "idle"], ["timing", "idle"]])
def test_a_stopped_or_idle_holder_holds_nobody_up(holder, words):
    process = holder(*words)
    if "idle" not in words:
        psutil.Process(process.pid).suspend()
    assert quietly(lambda: "timed", print, LONG) == "timed"


def test_work_does_not_queue_behind_a_timing_that_only_waits(holder, monkeypatch):
    monkeypatch.setattr(quiet_lock, "PATIENCE_SECONDS", 1e6)
    holder("work")
    holder("timing", holds=False)
    wait_for(lambda: not all(claim.is_work for claim in claims()), every=0.02)
    with working(print, 1e6):
        assert [claim.is_work for claim in claims()] == [True] * 3


def test_work_waits_for_a_long_timing_only_so_long(holder):
    timing, notes = holder("timing"), []
    with working(notes.append, 1):
        assert all(claim.is_work for claim in claims())  # So no other timing begins beside it.
    assert all(f"process {timing.pid} " in note for note in notes)


def test_a_timing_that_work_has_passed_is_taken_again(holder):
    passed = []

    def measure():
        if passed:
            return "alone"
        passed.append(holder("work", "idle"))  # It finds us idle, and begins.
        return "disturbed"

    assert quietly(measure, print, LONG) == "alone"


def test_a_timing_during_which_a_resting_holder_woke_is_taken_again(holder):
    sleeper = holder("work", "idle")

    def measure():
        if sleeper.poll() is not None:
            return "alone"
        sleeper.stdin.write(b"\n")
        wait_for(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_RUNNING, every=0.01)
        return "disturbed"

    assert quietly(measure, lambda _: (sleeper.kill(), sleeper.wait()), LONG) == "alone"


def test_threads_never_time_beside_each_other_or_beside_work():
    inside, seen = [], []

    def stay(kind):
        inside.append(kind)
        threading.Event().wait(0.002)
        seen.append(list(inside))
        inside.remove(kind)

    def run():
        for _ in range(8):
            with working(print):
                stay("work")
            quietly(lambda: stay("timing"), print, LONG)

    threads = [threading.Thread(target=run) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 48 and all(kinds == ["timing"] for kinds in seen if "timing" in kinds)


def test_a_run_with_a_sleeping_stage_holds_up_no_other_run(project):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("steps.py", "import time\ndef nap(*_):\n  open('naps', 'w')\n  time.sleep(600)")
    project.write("slow.yaml", "model: tiny.onnx\nstages: [{python: {call: 'steps.py:nap'}}]")
    command = [sys.executable, "-m", "gatecast", "run"]
    with subprocess.Popen([*command, "slow.yaml"], cwd=project.folder) as slow:
        try:
            wait_for((project.folder / "naps").exists, every=0.1)
            timed = [*command, "tiny.onnx", "--target", "onnx", "--set", "gate.latency=warn"]
            assert subprocess.run(timed, cwd=project.folder, timeout=120).returncode == 0
        finally:
            slow.kill()


def test_a_repair_that_could_not_be_timed_leaves_an_error_and_no_rejection(project, monkeypatch):
    def busy_machine(steps, at):
        monkeypatch.setattr("gatecast.measuring.observer.quietly", give_up)
        return editing_step(lambda step: step.with_options(call="other.py:edit"))(steps, at)

    def give_up(*_):
        raise HaltingError("it could not be timed")

    repair = Repair("other", "it may help", lambda _: True, busy_machine, lambda _: True)
    monkeypatch.setattr("gatecast.engine.repair_search.all_repairs", lambda: [repair])
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("steps.py", STEPS)
    project.write("other.py", EDIT)
    stages = "stages: [{python: {call: 'steps.py:negate'}}]"
    result = project.run(f"model: tiny.onnx\n{stages}\ngate: {{latency: warn}}", cache=False)
    assert result.status == "error" and "could not be timed" in result.builds[0].message
