"""Computes the source model's outputs for `verify` on the core that most stages leave idle."""

import threading
from contextlib import suppress
from pathlib import Path

from gatecast.gate.comparison import Comparison, Recording
from gatecast.measuring.run_gate import subjects
from gatecast.system import machine
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import GatecastError

SLICE_SECONDS = 0.05
"""The longest that a timing waits for this work to pause, unless one sample takes longer."""


class Ahead:
    """It only saves time. Whatever goes wrong here is met again, and reported, by the gate."""

    def __init__(self, workspace: Workspace, comparison: Comparison, log: Path) -> None:
        self._comparison = comparison
        self._subject = subjects(workspace, comparison, log)[0]
        self._needed, self._dropped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Do the rest on every core. The caller must not hold the machine's lock."""
        self._needed.set()
        self._thread.join()

    def outputs_on(self, recording: Recording) -> Path | None:
        """Once it has finished, unless it was started on other inputs or did not succeed."""
        return self._subject.outputs(recording) if self._subject.has_outputs(recording) else None

    def drop(self) -> None:
        self._dropped.set()
        self._subject.abandon()

    def _work(self) -> None:
        subject, recording = self._subject, self._comparison.recording
        threads = self._comparison.budget.settings.threads[0]
        with suppress(GatecastError, OSError), subject:
            if not subject.where.toolchain.installed or subject.has_outputs(recording):
                return
            with machine.working():
                subject.spawn()
                if self._dropped.is_set():
                    return
                subject.load(threads, recording.feed, recording.sizes[0])
                subject.begin_outputs(recording)
            left = True
            while left and not self._needed.is_set():
                with machine.working():
                    left = subject.continue_outputs(SLICE_SECONDS)
            with machine.working():
                subject.end_outputs()
