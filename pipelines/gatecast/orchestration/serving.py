"""`gatecast serve`: registers the deployments, and executes their runs on this machine."""

import asyncio
import os
import re
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from prefect.client.schemas.schedules import CronSchedule
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.types.entrypoint import EntrypointType

from gatecast.orchestration import API_URL, flows, recovery, retiring, served
from gatecast.orchestration.deployments import (
    HEARTBEAT_SECONDS,
    PATIENCE,
    Deployment,
    schedules_to_keep,
)
from gatecast.orchestration.server import HOST, is_listening, local_server
from gatecast.system.redaction import redacted
from gatecast_stages.errors import InputError

DEFAULT_PORT = 4200
POLL_SECONDS = 1
BUILDS_AT_ONCE = 2
STOP_SECONDS = 10
"""How long runs get to report their end after a SIGTERM, which may have ended the server too."""
_say = partial(print, flush=True)


class _PromptRunner(Runner):
    """Ends soon after a SIGTERM. Prefect's own would call a dead server for minutes."""

    def handle_sigterm(self, *args: object, **kwargs: object) -> None:
        deadline = threading.Timer(STOP_SECONDS, os._exit, [128 + signal.SIGTERM])
        deadline.daemon = True
        deadline.start()
        super().handle_sigterm()


def serve(deployments: Sequence[Deployment], out: str, port: int | None, limit: int | None) -> None:
    """Serves until it is interrupted, on a server of its own unless one is configured."""
    limit = slots(deployments, limit)
    configs = {name: path.absolute() for d in deployments for name, path in d.configs.items()}
    os.environ.update({**PATIENCE, **os.environ, **served.environment(configs, out)})
    os.environ[served.SERVE_PID] = str(os.getpid())
    if (port := _port_to_open(port)) is not None:
        _say("Starting a Prefect server on this machine")
    with nullcontext(PREFECT_API_URL.value()) if port is None else local_server(port) as url:
        os.environ[API_URL] = url  # For the runs. This process has read its settings already.
        changed = (PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES)
        with temporary_settings({setting: os.environ[setting.name] for setting in changed}):
            runner = _register(deployments, limit)
            _say(_instructions(deployments, redacted(url)))
            with suppress(KeyboardInterrupt):
                asyncio.run(runner.start())


def _register(deployments: Sequence[Deployment], limit: int) -> Runner:
    flows.check_server()
    recovery.install()
    recovery.recall_interrupted_runs()
    for name in retiring.unschedule(**schedules_to_keep(deployments))["stopped"]:
        _say(f"Stopped the schedule of {name}, which the configs no longer ask for")
    runner = _PromptRunner(
        query_seconds=POLL_SECONDS,
        heartbeat_seconds=HEARTBEAT_SECONDS,
        limit=limit,
        pause_on_shutdown=False,
    )
    for deployment in deployments:
        fields = deployment.fields()
        fields["schedules"] = [CronSchedule(**schedule) for schedule in fields["schedules"]]
        flow = getattr(flows, deployment.function)
        runner.add_deployment(
            flow.to_deployment(**fields, entrypoint_type=EntrypointType.MODULE_PATH)
        )
    return runner


def slots(deployments: Sequence[Deployment], asked: int | None) -> int:
    """Gives the most runs at once. Each folder's run holds a slot while it waits for its builds."""
    folders = sum(bool(deployment.models) for deployment in deployments)
    if asked is not None and asked <= folders:
        raise InputError(
            f"--limit {asked} leaves no room for a build while the runs of {folders} folders "
            f"wait for theirs. Give at least {folders + 1}"
        )
    return asked or max(folders, 1) + BUILDS_AT_ONCE


def _port_to_open(asked: int | None) -> int | None:
    """Gives the port for a server of our own, or None to use the configured one.

    An address that was exported for our last server, and is free now, is taken again.
    """
    url = PREFECT_API_URL.value()
    if asked is not None or not url:
        return DEFAULT_PORT if asked is None else asked
    local = re.fullmatch(rf"http://{re.escape(HOST)}:(\d+)/api/?", url)
    return int(local[1]) if local and not is_listening(int(local[1])) else None


def _instructions(deployments: Sequence[Deployment], url: str) -> str:
    command = "prefect" if shutil.which("prefect") else Path(sys.executable).with_name("prefect")
    listed = (
        f"  {d}" + (f"  ({d.schedule.cron}, {d.schedule.timezone})" if d.schedule else "")
        for d in deployments
    )
    return "\n".join(
        [
            f"Serving on {url.rstrip('/').removesuffix('/api')}",
            *listed,
            "To build a model, in another terminal:",
            f"  export {API_URL}={shlex.quote(url)}",
            f"  {shlex.quote(str(command))} deployment run '{deployments[0]}' --watch",
        ]
    )
