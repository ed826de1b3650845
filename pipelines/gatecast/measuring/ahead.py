"""Records the source model's outputs on the core that most stages leave idle."""

import threading
from collections.abc import Callable
from contextlib import suppress

from gatecast.gate.comparison import Comparison
from gatecast.measuring.model_process import Subject
from gatecast.measuring.run_gate import subject_of
from gatecast.system.quiet_lock import working
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import GatecastError
from gatecast_stages.meters import CORES

LARGE_BYTES = 500_000_000
"""Loading takes several times a model's size for a moment, so a larger one waits for its turn."""
SLICE_SECONDS = 0.05
"""The longest that a timing waits for this work to pause, unless one sample takes longer."""


class Ahead:
    """Records outputs in a thread. That only saves time: a gate that does not find them computes
    the same ones itself, and meets any error again."""

    def __init__(self, workspace: Workspace, foresee: Callable[[], Comparison | None]) -> None:
        self._workspace, self._foresee = workspace, foresee
        self._running: tuple[Subject, threading.Thread] | None = None
        self._needed, self._dropped = threading.Event(), threading.Event()

    def start(self) -> None:
        """Starts once, and only where the machine can afford one more process with the model."""
        if self._running or not (comparison := self._foresee()):
            return
        settings, model = comparison.budget.settings, comparison.baseline
        chosen = settings.runtime.for_format(model.format)  # It may be short of memory, or remote.
        if 2 * max(settings.threads) <= CORES and not chosen and model.size_bytes < LARGE_BYTES:
            subject = subject_of(self._workspace, model, settings, self._workspace.log("load"))
            thread = threading.Thread(target=self._work, args=(subject, comparison), daemon=True)
            self._running = subject, thread
            thread.start()

    def finish_for(self, comparison: Comparison) -> None:
        """Does the rest on every core, if this gate reads the outputs. The caller must not hold
        the machine's lock."""
        expected = comparison.reference or comparison.baseline
        if self._running and comparison.budget.lossy and expected == self._running[0].model:
            self._needed.set()
            with self._workspace.ledger.charging("gates"):
                self._running[1].join()

    def drop(self, wait: bool) -> None:
        """Stops the work. An interrupted run does not `wait`, since that may take an import."""
        self._dropped.set()
        if self._running:
            self._running[0].abandon()
            self._running[1].join(None if wait else 0)

    def _work(self, subject: Subject, comparison: Comparison) -> None:
        recording, threads = comparison.recording, comparison.budget.settings.threads[0]
        with suppress(GatecastError, OSError), subject:
            if not subject.where.toolchain.installed or subject.has_outputs(recording):
                return
            with working(self._workspace.monitor.note):
                subject.spawn()
                if self._dropped.is_set():
                    return
                subject.load(threads, recording.feed, recording.sizes[0])
                subject.begin_outputs(recording)
            left = True
            while left and not self._needed.is_set():
                with working(self._workspace.monitor.note):
                    left = subject.continue_outputs(SLICE_SECONDS)
            with working(self._workspace.monitor.note):
                subject.end_part()
                subject.discard_part()  # A first part of several is of no use to a gate.
