"""Ending the processes that we started, and saying how one ended."""

import fcntl
import os
import signal
import subprocess
from contextlib import suppress


class Lifeline:
    """Has the kernel end a process when ours ends, whatever either is doing at the time.

    It is a pipe that is never written to, whose closing is announced to the far end with SIGKILL.
    That takes Linux. Elsewhere a worker ends its children once it sees its channel close.
    """

    def __init__(self) -> None:
        far, near = os.pipe()
        self._far, self._near = os.fdopen(far, "rb", 0), os.fdopen(near, "wb", 0)
        self.far_end = far
        """For the other process to hold."""

    def tie(self, owner: int) -> None:
        """Ties the line to a process, or to the group `-owner`, that now holds the far end."""
        with self._far, suppress(OSError):
            if set_signal := getattr(fcntl, "F_SETSIG", None):
                fcntl.fcntl(self._far, fcntl.F_SETOWN, owner)
                fcntl.fcntl(self._far, set_signal, signal.SIGKILL)
                fcntl.fcntl(self._far, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        self._far.close()
        self._near.close()


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(pid, signal.SIGKILL)


def stop(leader: subprocess.Popen[bytes], grace: float = 0) -> int:
    """Kill a group, unless its leader ends by itself within `grace` seconds."""
    with suppress(subprocess.TimeoutExpired):
        return leader.wait(grace)
    kill_group(leader.pid)
    return leader.wait()


def cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    if status == -signal.SIGKILL:
        return "its process was killed, most often for want of memory"
    names = {known.value: known.name for known in signal.Signals}
    return f"its process crashed with {names.get(-status, f'signal {-status}')}"
