"""Brings a runtime to another machine: its packages, our code, and a Python if none there fits.

All is fetched here, for that machine's platform, so it needs no pip, no venv and no network.
"""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gatecast.system.hashing import digest_files, digest_of, files_in
from gatecast.system.platforms import Platform
from gatecast.workers.ssh.fetching import fetch_packages, fetch_python
from gatecast.workers.ssh.link import Link
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.worker import ENVIRONMENT
from gatecast_stages.catalog import declared
from gatecast_stages.errors import StageError
from gatecast_stages.plugins import package_roots, plugin_modules
from gatecast_stages.remote import SESSION
from gatecast_stages.remote.wire import REMOTE, Fault
from gatecast_stages.stage import Lock

Files = Mapping[str, Path]
_UNUSED = re.compile(r"/tests/|^onnx/backend/test/|\.(pyi|h)$")
"""Most of the packages' files, which a board's flash is slow to write."""


@dataclass(frozen=True)
class FarRuntime:
    """What runs one format over there."""

    runner: str
    toolchain: Toolchain
    packages: tuple[str, ...] | None
    """The part of the toolchain that the runner needs. None stands for all."""

    @property
    def pythons(self) -> tuple[str, ...]:
        """The versions that will do. Packages without a lock are tried on any of ours."""
        own = (lock for lock in declared(Lock) if lock.name == self.toolchain.name)
        return next(own, Lock("")).pythons

    @property
    def key(self) -> str:
        return digest_of(self.runner, self.toolchain.digest, self.packages)


@dataclass(frozen=True)
class Outfitter:
    link: Link
    name: str
    platform: Platform
    root: str
    """The folder over there."""
    scratch: Path
    note: Callable[[str], None]

    def start(self, runtime: FarRuntime) -> None:
        """Sends what is missing, and waits until the runtime's worker has made its imports."""
        version, python = self._python(runtime.pythons)
        toolchain, only = runtime.toolchain, runtime.packages
        packages = self._fetched(
            f"packages/{digest_of(toolchain.digest, only, version, self.platform.wheels)}",
            only[0] if only else f"the {toolchain.name} toolchain",
            partial(fetch_packages, toolchain, only, self.platform, version),
        )
        code = f"{self.root}/{self.send('code', _code())}"
        roots = json.dumps(dict.fromkeys(package_roots(), code))
        boot = f"{code}/gatecast_stages/worker/boot.py"
        self.link.ask(
            "start",
            runtime=runtime.key,
            command=[python, "-S", "-P", boot, "{descriptor}", roots, *plugin_modules()],
            variables=ENVIRONMENT | {"PYTHONPATH": packages},
            modules=[SESSION, runtime.runner.partition(":")[0]],
        )

    def send(self, shelf: str, files: Files) -> str:
        """Sends files unless the same are there already, and gives the bundle's name."""
        bundle = f"{shelf}/{digest_of(list(files), digest_files(list(files.values())))}"
        if not self.link.ask("has", bundle=bundle):
            self.link.send(bundle, files)
        return bundle

    def _python(self, versions: tuple[str, ...]) -> tuple[str, str]:
        if found := self.link.ask("find_python", versions=versions):
            return found[0], found[1]
        folder = self._fetched(
            f"python/{self.platform.python_build(versions[-1])}",
            f"Python {versions[-1]} (it has none of {', '.join(versions)})",
            partial(fetch_python, self.platform, versions[-1]),
        )
        return versions[-1], f"{folder}/bin/python3"

    def _fetched(self, bundle: str, what: str, fetch: Callable[[Path], Path]) -> str:
        """Gives the far path of a bundle, which is fetched only if it is not there."""
        if not self.link.ask("has", bundle=bundle):
            with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
                try:
                    folder = fetch(Path(temporary))
                except StageError as error:
                    text = f"{what} could not be fetched for {self.name}, {self.platform}: {error}"
                    raise Fault(REMOTE, text) from None
                found = named(files_in(folder), folder)
                files = {name: path for name, path in found.items() if not _UNUSED.search(name)}
                megabytes = sum(file.stat().st_size for file in files.values()) / 1e6
                self.note(f"Sending {what} to {self.name}, once: {megabytes:.0f} MB")
                self.link.send(bundle, files)
        return f"{self.root}/{bundle}"


def named(files: Iterable[Path], folder: Path) -> dict[str, Path]:
    return {file.relative_to(folder).as_posix(): file for file in files}


def _code() -> Files:
    """Lists the files of `gatecast_stages` and of the plugins."""
    found: dict[str, Path] = {}
    for package, root in sorted(package_roots().items()):
        folder = Path(root, package)
        files = files_in(folder if folder.is_dir() else folder.with_suffix(".py"))
        found |= named((file for file in files if file.suffix != ".pyc"), Path(root))
    return found
