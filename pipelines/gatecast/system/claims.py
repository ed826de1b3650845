"""Claims on the machine: files that say which of a user's processes work or time just now."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gatecast.system.redaction import redacted

Kind = Literal["work", "timing", "firm"]
"""A firm claim is a timing's that holds even while its process uses no CPU."""

IDLE_SHARE = 0.1
"""Of one core. A holder that uses less disturbs no timing."""


@dataclass
class Claim:
    path: Path
    _looked: tuple[float, float] | None = None
    """When the holder was last looked at, and the CPU time that it had used by then."""

    @property
    def pid(self) -> int:
        return int(self.path.name.partition("-")[0])

    @property
    def is_ours(self) -> bool:
        return self.pid == os.getpid()

    @property
    def is_work(self) -> bool:
        return self.path.suffix == ".work"

    def demote(self) -> None:
        """Turns a timing's claim into one for work, which tells it that it was disturbed."""
        with suppress(FileNotFoundError):
            self.path.rename(self.path.with_suffix(".work"))

    def has_rested(self, only_stopped: bool = False) -> bool:
        """Whether the holder and its children have been stopped or idle since the last look."""
        import psutil

        if self.is_ours:
            return False
        used, running, ours = 0.0, False, psutil.Process()
        try:
            holder = psutil.Process(self.pid)
            strict = only_stopped or self.path.suffix == ".firm"
            excused = not strict or holder.status() == psutil.STATUS_STOPPED
            family = {holder, *holder.children(recursive=True)}
        except psutil.Error:
            return False
        if ours in family:
            family -= {ours, *ours.children(recursive=True)}
        for member in family:
            with suppress(psutil.Error):
                used += sum(member.cpu_times()[:4])
                running |= member.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        now = time.monotonic()
        last, self._looked = self._looked, (now, used)
        if not last or running or not excused:
            return False
        return abs(used - last[1]) <= IDLE_SHARE * (now - last[0])

    def describe(self) -> str:
        import psutil

        with suppress(psutil.Error):
            holder = psutil.Process(self.pid)
            words = holder.cmdline()
            start = next((at for at, word in enumerate(words) if word.endswith("gatecast")), 0)
            command = " ".join(words[start:]).replace("\n", " ")
            return f"process {self.pid} ({redacted(command)[:200]}, in {holder.cwd()})"
        return f"process {self.pid}"


@contextmanager
def claimed(kind: Kind) -> Iterator[Claim]:
    """Holds a claim. Its file is locked, so that it ends with this process at the latest."""
    draft = _folder() / f"{os.getpid()}-{os.urandom(8).hex()}"
    path = draft.with_suffix(f".{kind}")
    with draft.open("x") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield Claim(draft.rename(path))
        finally:
            for name in (path, path.with_suffix(".work")):
                name.unlink(missing_ok=True)


def claims() -> list[Claim]:
    """Lists the claims that are held, and removes those of dead processes."""
    held = []
    for path in _folder().glob("[0-9]*-*.*"):
        try:
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink(missing_ok=True)
        except (BlockingIOError, FileNotFoundError):  # It may have been demoted just now.
            held.append(Claim(path))
    return held


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"gatecast-{os.getuid()}.claims")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
