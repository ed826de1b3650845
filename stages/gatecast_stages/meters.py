"""What a measuring process can learn of its own time and memory, and where it runs."""

import os
import re
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def seconds_waiting(task: str | int = "thread-self") -> float:
    """How long a thread has been ready to run while others had its core. Only Linux says."""
    try:
        with open(f"/proc/{task}/schedstat", "rb", buffering=0) as file:
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return 0.0


def timed(call: Callable[[], object]) -> float:
    """The seconds that a call takes, less those for which other processes kept it off the CPU.

    Time asleep or on an accelerator counts. So does all of this process's own CPU time, since the
    thread that the caller waited behind may have been the runtime's."""
    # A wait may fall between any two readings, so it comes off a span that holds them all.
    opened, waited, worked = time.perf_counter(), seconds_waiting(), time.process_time()
    start = time.perf_counter()
    call()
    wall = time.perf_counter() - start
    worked, waited = time.process_time() - worked, seconds_waiting() - waited
    return min(wall, max(time.perf_counter() - opened - waited, worked))


def pin(cores: list[int], process: str | int = "self") -> None:
    """Hold every thread of a process to these cores."""
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{process}/task"):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread), cores)


def reset_peak(process: str | int = "self") -> int:
    """Forget the peak so far where that can be done, and return the level to count from."""
    with suppress(OSError):
        Path(f"/proc/{process}/clear_refs").write_text("5")
    return peak_bytes(process)


def peak_bytes(process: str | int = "self") -> int:
    """Gives the most memory that a process has held. Of another, only Linux says."""
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return 1024 * int(match[1])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if process == "self" else 0
