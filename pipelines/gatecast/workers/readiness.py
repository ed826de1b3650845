"""Has a toolchain's worker ready when it is needed, and accounts for the wait."""

from collections.abc import Iterable

from gatecast.workers.toolchains import Toolchain
from gatecast.workers.worker import Worker
from gatecast.workers.workspace import Workspace


def ready_worker(workspace: Workspace, toolchain: Toolchain, modules: Iterable[str]) -> Worker:
    with workspace.ledger.charging("install"):
        toolchain.install(workspace.monitor.note)
    with workspace.ledger.charging("imports"):
        workspace.workers[toolchain].start()
        idle_work, workspace.while_importing = workspace.while_importing, lambda: None
        idle_work()  # No sooner, or its thread would hold up every system call of this one.
        workspace.workers[toolchain].preload(modules)
    return workspace.workers[toolchain]
