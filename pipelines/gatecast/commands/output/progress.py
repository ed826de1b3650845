"""Live progress, on standard error."""

import time
from collections.abc import Callable

from rich.console import Console
from rich.spinner import Spinner
from rich.text import Text

from gatecast.monitor import Monitor, T

PLAIN_INTERVAL = 5.0
"""Seconds between lines of progress, where there is no terminal to redraw."""


class TerminalMonitor(Monitor):
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self._spinner = Spinner("dots")
        self._name = ""
        self._counting_since: tuple[float, int] | None = None
        self._printed = 0.0

    def perform(self, name: str, work: Callable[[], T]) -> T:
        self._name, self._counting_since, self._printed = name, None, 0.0
        if not self._console.is_terminal:
            if not name.endswith(" gate"):
                self.note(name)
            return work()
        from rich.live import Live

        self._spinner.text = Text(name)
        # Few redraws, since a gate may be timing.
        with Live(self._spinner, console=self._console, transient=True, refresh_per_second=4):
            return work()

    def progress(self, done: int, total: int | None) -> None:
        now = time.monotonic()
        if not done:
            self._counting_since = None
            return
        if not self._counting_since or done <= self._counting_since[1]:
            self._counting_since = (now, done)
            return
        start, first = self._counting_since
        rate = (done - first) / max(now - start, 1e-9)
        if total is None:
            line = f"{self._name}: {done} models tried"
        else:
            speed = f"{rate:.0f}" if rate >= 10 else f"{rate:.2g}"
            line = f"{self._name}: {done} of {total}, {speed}/s, {(total - done) / rate:.0f} s left"
        self._spinner.text = Text(self._name if done == total else line)
        due = now - self._printed > PLAIN_INTERVAL and now - start > 0.5
        if due and not self._console.is_terminal:
            self._printed = now
            self.note(line)

    def note(self, text: str) -> None:
        self._console.print(text, style="dim")
