"""Failures of the machine. They say nothing about a model, so no verdict may rest on one."""

import os
from pathlib import Path

from gatecast_stages.errors import GatecastError, RemoteError, StageError, named

_NO_ROOM = 1 << 20
"""File systems refuse writes a little before their last block is taken."""
_REMEDY = "Make room, as `gatecast cache prune` does, and run again"


class MachineError(StageError):
    """A process was killed from outside, or the storage failed."""


class HaltingError(MachineError):
    """A failure that any other attempt would meet too, so that a search for repairs ends on it."""


class StorageError(HaltingError, OSError):
    """The storage did not answer, or refused."""


def error_named(kind: str) -> type[GatecastError]:
    """Gives the error to raise for one that a worker or another machine has reported."""
    return HaltingError if named(kind) is RemoteError else named(kind)


def storage_error(error: Exception, place: Path | str) -> StorageError:
    """Words a failure of storage. `place` stands in for the name that a write's error lacks."""
    if isinstance(error, StorageError):
        return error
    reason, file = getattr(error, "strerror", None), getattr(error, "filename", None)
    remedy = "Check that it has room and that you may write there, and run again"
    return StorageError(f"{file or place}: {reason or error}. {remedy}")


def check_room(folder: Path) -> None:
    """Raises on a full disk, which native code meets with any error, or a file cut short."""
    disk = os.statvfs(folder)
    free = disk.f_bavail if os.geteuid() else disk.f_bfree
    if disk.f_blocks and free * disk.f_frsize < _NO_ROOM:
        raise StorageError(f"the disk that holds {folder} is full. {_REMEDY}")
