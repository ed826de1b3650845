"""What one run works in: the store, the workers, its logs and its scratch folder."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from gatecast.monitor import Monitor
from gatecast.storage import active_runs, code_keys, pruning
from gatecast.storage.addresses import volume_at
from gatecast.storage.store import Store
from gatecast.system.home import home
from gatecast.system.ledger import Ledger
from gatecast.workers.ssh.host import Host
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.worker import Worker, Workers
from gatecast_stages.remote import Ssh


class Workspace:
    def __init__(
        self,
        folder: Path,
        monitor: Monitor,
        reuse: bool = True,
        fresh_timings: bool = False,
        toolchains: Mapping[str, Toolchain] | None = None,
    ) -> None:
        """`toolchains` holds a config's own variants, by the name of the one that each replaces."""
        self.ledger = Ledger()
        self.folder = folder
        """The working directory of the workers."""
        self.monitor = monitor
        self.reuse = reuse
        """Whether stages may come from the store."""
        self.reuse_timings = reuse and not fresh_timings
        self.started = datetime.now(UTC)
        self.id = active_runs.new_run_id(self.started)
        """Also the name of the versions that it publishes, which sort by age."""
        shared = os.environ.get("GATECAST_STORE")
        self.store = Store(home() / "store", volume_at(shared) if shared else None)
        self.logs = home() / "logs" / self.id
        self.workers = Workers(folder, self.logs, monitor)
        self.fingerprints: dict[str, Callable[[], str]] = {}
        """Those that this run asks for only once, by their runtime's settings."""
        self._toolchains = dict(toolchains or {})
        self._hosts: dict[Ssh, Host] = {}
        self._watched: list[tuple[int, list[str]]] = []

    def __enter__(self) -> Self:
        self._began_ns, self._cap = time.time_ns(), pruning.cap_bytes()
        code_keys.read_code_again()
        pruning.after_killed_runs()
        self._exits = ExitStack()
        self._exits.enter_context(active_runs.running(self.id))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self.workers.close()
            for host in self._hosts.values():
                host.close()
            pruning.after_run(self.id)
            pruning.keep_under(self._cap, self.store.added_bytes)

    @cached_property
    def scratch(self) -> Path:
        """Inside the store, so that finished work moves in without a copy."""
        folder = self.store.root / "scratch" / self.id
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def watch(self, paths: Iterable[str]) -> None:
        """Notes files that were hashed just now, and that later stages and gates read again."""
        self._watched.append((time.time_ns(), list(paths)))

    def remember(self, shelf: str, key: str, record: BaseModel) -> None:
        """Store a record, unless it may have been made from other files than its key says."""
        try:
            edited = any(os.stat(p).st_ctime_ns > at for at, paths in self._watched for p in paths)
        except OSError:
            edited = True
        if not edited and not code_keys.code_edited_since(self._began_ns):
            self.store.write(shelf, key, record)

    def toolchain(self, name: str) -> Toolchain:
        return self._toolchains.setdefault(name, Toolchain(name))

    def host(self, ssh: Ssh) -> Host:
        return self._hosts.setdefault(ssh, Host(ssh, lambda: self.scratch, self.monitor.note))

    def ready_worker(self, toolchain: Toolchain, modules: Iterable[str]) -> Worker:
        """Waits until a toolchain is installed and its worker has made these imports."""
        with self.ledger.charging("install"):
            toolchain.install(self.monitor.note)
        with self.ledger.charging("imports"):
            self.workers[toolchain].preload(modules)
        return self.workers[toolchain]

    def log(self, step: str, target: str = "source") -> Path:
        return self.logs / f"{target}-{step}.log"
