"""Has a toolchain's worker ready when it is needed, and accounts for the wait."""

from collections.abc import Iterable

from gatecast.toolchains import Toolchain
from gatecast.workers import Worker
from gatecast.workspace import Workspace


def ready_worker(workspace: Workspace, toolchain: Toolchain, modules: Iterable[str]) -> Worker:
    with workspace.ledger.charging("install"):
        toolchain.install(workspace.monitor.note)
    with workspace.ledger.charging("imports"):
        workspace.workers[toolchain].preload(modules)
    return workspace.workers[toolchain]
