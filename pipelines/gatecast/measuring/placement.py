"""Turns `gate.runtime` into a toolchain and a runner for one format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from gatecast.config.runtime import RuntimeChoices
from gatecast.storage.code_keys import digest_code
from gatecast.system import machine
from gatecast.system.hashing import digest_files, digest_of
from gatecast.system.redaction import redacted
from gatecast.workers.ssh.host import Host
from gatecast.workers.ssh.outfit import FarRuntime
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages import remote
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.errors import GatecastError, InputError, StageError
from gatecast_stages.messages.measurements import Place, RuntimeSettings
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.options.runtime import Setup
from gatecast_stages.stage import Format

BENCH = "gatecast_stages.measuring.session"


@dataclass(frozen=True)
class Placement:
    """Where one model is measured."""

    setup: Setup
    toolchain: Toolchain
    settings: RuntimeSettings
    files: tuple[Path, ...]
    """Those that the runtime's keys name."""
    far: tuple[Host, FarRuntime] | None = None
    """Over SSH: the machine, and what runs the model there. The rest is then this machine's end."""

    @property
    def modules(self) -> tuple[str, ...]:
        kinds = (kind.measure for kind in all_kinds())
        # numpy imports its masked arrays for a first median, which each child would pay for.
        return (BENCH, *kinds, "numpy.ma", self.setup.runner, *self.setup.preload)

    @property
    def remote(self) -> bool:
        return bool(self.setup.location)

    @property
    def identity(self) -> str:
        files = self.files and digest_files(self.files)
        far = self.far and (self.far[1].key, digest_code([remote.SESSION, self.far[1].runner]))
        return digest_of(self.toolchain.digest, digest_code(self.modules), files, far)

    @property
    def description(self) -> str | None:
        """Says where its timings are taken, unless that is this machine's own processor."""
        location = self.far[0].description if self.far else self.setup.location
        return location and redacted(location)

    def reached(self, model: Path | None = None) -> Place:
        """Gives what opens a runner here. Another machine is first readied, and sent `model`."""
        settings = self.settings
        if self.far:
            door = {remote.SSH.name: self.far[0].ready(self.far[1], model)}
            settings = settings.model_copy(update={"options": settings.options | door})
        return Place(runner=self.setup.runner, settings=settings)


def place(workspace: Workspace, format: str, runtime: RuntimeChoices) -> Placement:
    own, files, options = format_named(format), list[Path](), {}
    setup = Setup(own.runner, own.toolchain, own.preload)
    for one in runtime.for_format(format):
        options[one.name] = _with_files(runtime[one.name], one.name, workspace.folder, files)
        setup = one.apply(setup, options[one.name])
    if setup.packages is None:
        toolchain = workspace.toolchain(setup.toolchain)
    else:
        toolchain = Toolchain(setup.toolchain, setup.packages, locked=False)
    settings = RuntimeSettings(options=to_jsonable_python(options))
    if setup.fingerprint and setup.steady:
        key = digest_of(format, settings.options)
        once = workspace.fingerprints.setdefault(key, cache(setup.fingerprint))
        setup = replace(setup, fingerprint=once)
    if not (ssh := options.get(remote.SSH.name)):
        return Placement(setup, toolchain, settings, tuple(files))
    host = workspace.host(ssh)
    if setup.packages is None:  # Without the config's `requirements`, which are for its own code.
        far = FarRuntime(setup.runner, Toolchain(setup.toolchain), remote.NEEDS.get(format))
    else:
        far = FarRuntime(setup.runner, toolchain, None)
    near = replace(setup, runner=remote.RUNNER, preload=(), fingerprint=host.fingerprint)
    return Placement(near, workspace.toolchain(own.toolchain), settings, tuple(files), (host, far))


def left_behind(format: str, runtime: RuntimeChoices) -> list[str]:
    """Warns where `gate.runtime` names another place, and this format cannot go there."""

    def moving(one: Format) -> list[str]:
        setup, given = Setup(one.runner, one.toolchain), runtime.for_format(one.name)
        return [key.name for key in given if key.apply(setup, runtime[key.name]).location]

    own = format_named(format)
    keys = () if moving(own) else dict.fromkeys(k for f in declared(Format) for k in moving(f))
    stayed = "so the model was measured on this machine"
    return [f"gate.runtime.{key} runs no {own} models, {stayed}" for key in keys]


def fingerprint_of(places: Sequence[Placement]) -> str | None:
    """Gives what timings at these places are filed under, or None if they cannot be kept."""
    setups = [where.setup for where in places]
    if any(setup.location and not setup.fingerprint for setup in setups):
        return None
    try:
        found = {setup.fingerprint() for setup in setups if setup.fingerprint}
    except GatecastError:
        raise
    except Exception as error:  # A plugin may ask another machine, through any library.
        reason = redacted(f"{type(error).__name__}: {error}")
        message = f"the runtime gave no fingerprint: {reason}. Check that it can be reached"
        raise StageError(message) from None
    here = None if all(setup.location for setup in setups) else machine.fingerprint()
    return digest_of(here, sorted(found)) if found else here


def _with_files(value: Any, key: str, folder: Path, files: list[Path]) -> Any:
    """Makes each path in a key's value absolute, and adds it to `files`."""
    if isinstance(value, BaseModel):
        update = {name: _with_files(part, f"{key}.{name}", folder, files) for name, part in value}
        return value.model_copy(update=update)
    if isinstance(value, tuple | list):
        return type(value)(_with_files(part, key, folder, files) for part in value)
    if not isinstance(value, Path):
        return value
    if not (path := (folder / value.expanduser()).absolute()).is_file():
        raise InputError(f"gate.runtime.{key}: {path} is not a file")
    files.append(path)
    return path
