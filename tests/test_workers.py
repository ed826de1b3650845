"""The child that is kept between stages."""

import os
import signal
from contextlib import closing

import psutil
import pytest

from gatecast.monitor import Monitor
from gatecast.toolchains import Toolchain
from gatecast.workers import Workers
from gatecast_stages.errors import StageError
from tests.faults.processes import eventually

NOTE = "gatecast_stages.worker:report_note"


@pytest.fixture
def worker(tmp_path):
    with closing(Workers(tmp_path, tmp_path, Monitor())) as workers:
        yield workers[Toolchain("runtimes")]


def resident_pid(worker, log, *modules):
    with worker.resident(modules, log) as child:
        child.call(NOTE, 60, text="it answers")
        return child.pid


def test_it_is_kept_until_the_worker_has_imported_more(worker, tmp_path):
    first = resident_pid(worker, log := tmp_path / "stage.log")
    assert resident_pid(worker, log) == first
    assert resident_pid(worker, log, "csv") != first


def test_an_error_goes_to_its_own_stages_log_and_ends_the_child(worker, tmp_path):
    first = resident_pid(worker, tmp_path / "first.log")
    with pytest.raises(StageError), worker.resident((), tmp_path / "second.log") as child:
        child.call("absent_module:run", 60)
    assert "absent_module" in (tmp_path / "second.log").read_text()
    assert not (tmp_path / "first.log").read_text()
    assert resident_pid(worker, tmp_path / "third.log") != first


def test_one_that_was_killed_while_idle_is_replaced(worker, tmp_path):
    first = resident_pid(worker, log := tmp_path / "stage.log")
    os.kill(first, signal.SIGKILL)
    eventually(lambda: psutil.Process(first).status() == psutil.STATUS_ZOMBIE)
    assert resident_pid(worker, log) != first


def test_closing_leaves_no_child_behind_not_even_a_dead_one(worker, tmp_path):
    pids = [resident_pid(worker, log := tmp_path / "stage.log")]
    for _ in range(4):
        with worker.child((), log) as child:
            pids.append(child.pid)
    worker.close()
    assert not any(map(psutil.pid_exists, pids))
