"""What one run works in: the store, the workers, its logs and its scratch folder."""

import shutil
import time
import uuid
from functools import cached_property
from pathlib import Path
from typing import Self

from gatecast.home import home
from gatecast.monitor import Monitor
from gatecast.store import Store
from gatecast.toolchains import Toolchain
from gatecast.workers import Workers


class Workspace:
    def __init__(self, folder: Path, monitor: Monitor, reuse: bool = True) -> None:
        self.folder = folder
        """The working directory of the workers."""
        self.monitor = monitor
        self.reuse = reuse
        """Whether stages may come from the store."""
        self.reuse_timings = reuse
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"
        self.store = Store(home() / "store")
        self.logs = home() / "logs" / self.id
        self.workers = Workers(folder, self.logs, monitor)
        self.toolchains: dict[str, Toolchain] = {}
        """A config puts its own variants here."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()
        shutil.rmtree(self.store.root / "scratch" / self.id, ignore_errors=True)

    @cached_property
    def scratch(self) -> Path:
        """Inside the store, so that finished work moves in without a copy."""
        folder = self.store.root / "scratch" / self.id
        folder.mkdir(parents=True)
        return folder

    def toolchain(self, name: str) -> Toolchain:
        return self.toolchains.setdefault(name, Toolchain(name))
