"""Talks to one Android device."""

import shlex
import shutil
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path

from gatecast_stages.errors import InputError, StageError

FOLDER = "/data/local/tmp/gatecast"


@dataclass(frozen=True)
class Adb:
    serial: str | None

    def fingerprint(self) -> str:
        """Names the device's model and the build of its system, once it is seen to be ready."""
        if not shutil.which("adb"):
            raise InputError("gate.runtime.android needs adb on the PATH. Install platform-tools")
        try:
            self._run("get-state")
        except StageError as error:
            raise InputError(f"gate.runtime.android: no device is ready. {error}") from None
        return self.setting("ro.build.fingerprint")

    def setting(self, name: str) -> str:
        return self.shell("getprop", name).strip()

    def push(self, path: Path) -> str:
        """Copies a file under a name from its content, so that no two overwrite each other."""
        remote = f"{FOLDER}/{zlib.crc32(path.read_bytes()):08x}-{path.stat().st_size}"
        self._run("push", "--sync", str(path), remote)
        return remote

    def shell(self, *words: str, check: bool = True) -> str:
        return self._run("shell", shlex.join(words), check=check)  # The device's shell gets a line.

    def _run(self, *words: str, check: bool = True) -> str:
        done = subprocess.run(
            ["adb", *(("-s", self.serial) if self.serial else ()), *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode and check:
            last = " ".join(done.stdout.strip().splitlines()[-3:])
            raise StageError(f"adb {words[0]} failed: {last}")
        return done.stdout
