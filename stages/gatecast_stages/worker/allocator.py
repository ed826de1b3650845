"""Tunes the allocators of a process that runs a stage. Never of one that measures a model."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Has glibc keep freed memory. It would give each large block back at once, so that every copy
    of the weights faults its pages in anew: most of the time of reading or writing a model."""
    gc.set_threshold(50_000, 1, 1)  # Or a large graph is walked again and again as it is built.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
