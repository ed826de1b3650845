"""The child that is kept between stages."""

import os
import signal
from contextlib import closing

import onnx_ir as ir
import psutil
import pytest

import gatecast
from gatecast.engine import run_stage
from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.worker import Workers
from gatecast_stages.errors import StageError
from tests.end_to_end.faults.processes import eventually, working_in
from tests.support.models import onnx_classifier

NOTE = "gatecast_stages.worker.server:report_note"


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


def test_it_is_not_kept_after_a_small_file_turns_out_to_be_a_large_model(project, monkeypatch):
    model = ir.load(onnx_classifier(project.folder / "whole.onnx"))
    ir.save(model, path := project.folder / "graph.onnx", external_data="weights")
    monkeypatch.setattr(run_stage, "SMALL_BYTES", path.stat().st_size + 1)
    plan = gatecast.load(project.write("model.yaml", "model: graph.onnx\ntargets: [onnx]"))
    with open_workspace(plan, Monitor()) as workspace:
        load_source(plan, workspace)
        eventually(lambda: len(working_in(project.folder)) == 1, 30)  # The worker alone.
