"""Which configs are served, and how a flow run finds its own.

A run learns its config from its deployment's name and from the environment of the process that
executes it. No parameter holds a path, so none can point a worker at another file.
"""

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from gatecast.config.project import load
from gatecast.config.schedule import Schedule
from gatecast.planning.plan import make_plan
from gatecast_stages.errors import InputError

CONFIGS = "GATECAST_SERVED_CONFIGS"
OUT = "GATECAST_SERVED_OUT"
SERVE_PID = "GATECAST_SERVED_BY"


@dataclass(frozen=True)
class Served:
    name: str
    path: Path
    schedule: Schedule | None
    folder: str | None
    """The name of the folder through which it was found."""
    origin: Path
    """That folder, or else the config itself."""
    notify: tuple[str, ...]


def discover(paths: Sequence[Path], warn: Callable[[str], None]) -> list[Served]:
    """Finds the configs to serve. A broken one in a folder gives a warning, and stops no other."""
    found: dict[str, Served] = {}
    for given in paths:
        folder = given.resolve().name if given.is_dir() else None
        for path in _configs_in(given) if folder else [given]:
            project = None
            try:
                project = load(path)
                make_plan(project)
            except InputError as error:
                if not folder:
                    raise
                outcome = "Its runs fail until that is fixed" if project else "It is left out"
                warn(f"warning: {error}\n  {outcome}.")
            if project:
                config, name = project.config, project.config.name
                one = Served(name, path, config.schedule, folder, given.resolve(), config.notify)
                first = found.setdefault(name, one)
                if not first.path.samefile(path):
                    raise InputError(f'{first.path} and {path} are both named "{name}". Rename one')
    if not found:
        raise InputError(f"no usable config in {', '.join(map(str, paths))}. Try `gatecast init`")
    return list(found.values())


def environment(configs: dict[str, Path], out: str) -> dict[str, str]:
    return {CONFIGS: json.dumps({name: str(path) for name, path in configs.items()}), OUT: out}


def locate(name: str | None) -> tuple[Path, str]:
    """Finds the config of this name, and where its builds go."""
    configs = json.loads(os.environ.get(CONFIGS, "{}"))
    if name not in configs:
        raise InputError(
            f'no config named "{name}" is served here. Register deployments with `gatecast serve` '
            "or `gatecast prefect-yaml`"
        )
    return Path(configs[name]), os.environ[OUT]


def end_with_serve() -> None:
    """Has this process killed once its `serve` is gone, since nobody could cancel its run then."""

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            serve = psutil.Process(pid)
            while serve.is_running() and serve.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    if pid := os.environ.get(SERVE_PID):
        threading.Thread(target=watch, args=[int(pid)], daemon=True).start()


def enter(directory: str) -> dict[str, str]:
    """Moves a worker's run into the project. Prefect's own step expands no `~` or `$NAME`."""
    folder = Path(os.path.expandvars(directory)).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"this worker has no {folder}. Put a copy of the project there")
    os.chdir(folder)
    return {"directory": str(folder)}


def _configs_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".yaml", ".yml"))
    return [path for path in files if path.stem != "prefect" and not path.name.startswith(".")]
