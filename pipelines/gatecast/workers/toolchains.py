"""Locked environments that uv builds on first use."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gatecast.system import atomic
from gatecast.system.hashing import digest_of
from gatecast.system.home import home
from gatecast.system.platforms import Platform
from gatecast.system.processes import Lifeline
from gatecast.system.quiet_lock import working
from gatecast.system.redaction import redacted
from gatecast_stages.catalog import declared
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.stage import Lock

READY = "gatecast-ready"
"""Written last. A folder without it is an interrupted install, and is built again."""
_LOCKS = Path(__file__).parents[1] / "locks"
EXCLUDES = ("--excludes", str(_LOCKS / "excluded-packages"))
"""Makes uv leave out the packages that no toolchain gets."""
_PROJECT_SETTINGS = (
    "UV_CONSTRAINT",
    "UV_EXCLUDE",
    "UV_OVERRIDE",
    "UV_PROJECT",
    "UV_REQUIRE_HASHES",
    "UV_RESOLUTION",
    "UV_TORCH_BACKEND",
)
"""A user sets these for a project of their own. They would change a toolchain, but not its key."""
_FOR_CUDA = ("cuda-", "nvidia-", "triton")


@dataclass(frozen=True)
class Toolchain:
    name: str
    requirements: tuple[str, ...] = ()
    """Added to the lock, for the user's own code."""
    interpreter: Path | None = None
    """The user's own Python, which replaces the lock."""
    locked: bool = True
    """False for a runtime that a config chose, which gets only a worker's own few needs too."""

    @cached_property
    def _lock(self) -> Lock:
        if not self.locked:
            return Lock(self.name, ("3.11",), _LOCKS / "worker.in")
        return next(lock for lock in declared(Lock) if lock.name == self.name)

    @property
    def lock_file(self) -> Path:
        return self._lock.file or _LOCKS / f"{self.name}.txt"

    @cached_property
    def python_version(self) -> str:
        """The Python to use: ours where the packages allow it, so that no other is fetched."""
        ours = f"{sys.version_info.major}.{sys.version_info.minor}"
        return ours if ours in self._lock.pythons else self._lock.pythons[-1]

    @cached_property
    def digest(self) -> str:
        if self.interpreter:
            return digest_of(_uv("pip", "freeze", "--python", str(self.interpreter)))
        lock, left_out = self.lock_file.read_text(), self.left_out(Platform.here())
        return digest_of(lock, self.python_version, self.requirements, *left_out)

    def left_out(self, platform: Platform) -> list[str]:
        """Lists the lock's packages that are not installed on a platform."""
        for_cuda = _FOR_CUDA if self._has_cpu_torch else ()
        return [
            name for name in self._names if name in platform.lacking or name.startswith(for_cuda)
        ]

    @cached_property
    def _names(self) -> list[str]:
        return re.findall(r"^[\w.-]+(?===)", self.lock_file.read_text(), re.MULTILINE)

    @cached_property
    def _has_cpu_torch(self) -> bool:
        if (build := os.environ.get("GATECAST_TORCH", "")) not in ("", "cpu"):
            raise InputError(f'GATECAST_TORCH is "{build}". Set it to cpu, or leave it unset')
        return bool(build) and "torch" in self._names

    def wanted(self, platform: Platform, folder: Path) -> list[str]:
        """Gives uv's arguments for the whole toolchain. One of them may be a file in `folder`."""
        options = ["--torch-backend", "cpu"] if self._has_cpu_torch else []
        if left_out := self.left_out(platform):
            (folder / "left-out.txt").write_text("\n".join(left_out))
            options += ["--excludes", str(folder / "left-out.txt")]
        return [
            *EXCLUDES,
            *options,
            "--requirements",
            str(self.lock_file),
            "--",
            *self.requirements,
        ]

    @property
    def folder(self) -> Path:
        return home() / "toolchains" / f"{self.name}-{self.digest[:12]}"

    @property
    def python(self) -> Path:
        return self.interpreter or self.folder / "bin" / "python"

    @property
    def installed(self) -> bool:
        return bool(self.interpreter) or ((self.folder / READY).exists() and self.python.exists())

    def install(self, announce: Callable[[str], None]) -> None:
        if self.installed:
            return
        with working(announce), atomic.locked(Path(f"{self.folder}.lock")) as lock:
            if not self.installed:
                what = f"the {self.name} toolchain"
                announce(f"Installing {what}, once: about {self._count} packages")
                (self.folder / READY).unlink(missing_ok=True)
                shutil.rmtree(self.folder, ignore_errors=True)
                self._fill(lock)
                (self.folder / READY).touch()
                announce(f"Installed {what}")

    @property
    def _count(self) -> int:
        return len(self.lock_file.read_text().splitlines())

    def _fill(self, lock: int) -> None:
        ours = sys.version.startswith(f"{self.python_version}.")
        base = str(Path(sys.executable).resolve()) if ours else self.python_version
        _uv("venv", "--no-project", "--python", base, str(self.folder), holding=(lock,))
        # Without bytecode, the larger frameworks take twice as long to import on every run.
        install = ("pip", "install", "--compile-bytecode", "--python", str(self.python))
        _uv(*install, *self.wanted(Platform.here(), self.folder), holding=(lock,))


def uv_command(*arguments: str) -> list[str]:
    from uv import find_uv_bin

    # Away from the working directory, whose pyproject.toml must not change a locked environment.
    return [find_uv_bin(), "--directory", str(Path(__file__).anchor), "--quiet", *arguments]


def _uv(*arguments: str, holding: tuple[int, ...] = ()) -> str:
    return run_installer("uv", uv_command(*arguments), holding)


def run_installer(name: str, command: list[str], holding: tuple[int, ...] = ()) -> str:
    """Runs uv or npm. With `holding`, what outlives a killed run keeps the next out."""
    with closing(Lifeline()) as lifeline:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            env={key: value for key, value in os.environ.items() if key not in _PROJECT_SETTINGS},
            pass_fds=(lifeline.far_end, *holding),
        )
        lifeline.tie(process.pid)
        try:
            printed, complaints = process.communicate()
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        reason = redacted(complaints).strip()[-1500:] or f"it ended with {process.returncode}"
        raise StageError(f"{name} could not set up a toolchain:\n{reason}")
    return printed
