"""Lets one run at a time build a model or a folder, and keeps missed runs from piling up.

A turn is a Prefect variable that its holder keeps touching. Prefect's own concurrency limits will
not do: a server (3.10) has their slots in its database and their leases in its memory, so a slot
that was taken when the server stopped is never freed.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal, NoReturn

from httpx import HTTPError
from prefect import State, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, Variable
from prefect.exceptions import ObjectAlreadyExists, Pause
from prefect.states import AwaitingRetry
from slugify import slugify

LEASE = timedelta(seconds=60)
"""A turn that has not been touched for this long is taken from its holder."""
TOUCH_SECONDS = 15
WAIT_SECONDS = 10
"""How long a run waits in its process, where it keeps other models from a slot."""
POSTPONEMENT = timedelta(seconds=30)


@contextmanager
def turn(kind: Literal["model", "folder"], name: str, run: FlowRun) -> Iterator[None]:
    """Holds the turn on every machine. While another run has it, this one is scheduled anew."""
    ended = threading.Event()
    with get_client(sync_client=True) as client:
        held = _take(client, f"gatecast-{kind}-{slugify(name, max_length=200)}", run)

        def keep() -> None:
            while not ended.wait(TOUCH_SECONDS):
                _amend(client, "PATCH", held)

        threading.Thread(target=keep, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            _amend(client, "DELETE", held)


def superseded(run: FlowRun) -> bool:
    """Whether a later run of the same schedule is already due."""
    if not run.auto_scheduled or not run.expected_start_time:
        return False
    since = run.expected_start_time + timedelta(seconds=1)
    later = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [run.deployment_id]},
            "expected_start_time": {"after_": since, "before_": datetime.now(UTC)},
            "tags": {"all_": ["auto-scheduled"]},
        }
    )
    with get_client(sync_client=True) as client:
        return bool(client.read_flow_runs(flow_run_filter=later, limit=1))


def _take(client: SyncPrefectClient, name: str, run: FlowRun) -> Variable:
    ours = f"{run.name} ({run.id})"
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        held = client.read_variable_by_name(name)
        if not held:
            with suppress(ObjectAlreadyExists):
                return client.create_variable(VariableCreate(name=name, value=ours))
        elif held.value == ours or (held.updated and datetime.now(UTC) - held.updated > LEASE):
            _amend(client, "DELETE", held)
        elif time.monotonic() > deadline:
            _postpone(client, run, f"It waits for the run {held.value}, which holds {name}.")
        time.sleep(0.5)


def _amend(client: SyncPrefectClient, method: Literal["PATCH", "DELETE"], held: Variable) -> None:
    """Touches or ends a turn by its id, and so never one that another run has taken since."""
    with suppress(HTTPError):  # The turn runs out by itself, and the build's result stands.
        body = {"value": held.value}
        client.request(method, "/variables/{id}", path_params={"id": held.id}, json=body)


def _postpone(client: SyncPrefectClient, run: FlowRun, reason: str) -> NoReturn:
    """Ends this process, and has the server start the same run again a little later."""
    get_run_logger().info("%s", reason)
    when = datetime.now(UTC) + POSTPONEMENT
    later: State[None] = AwaitingRetry(scheduled_time=when, message=reason)
    raise Pause(reason, state=client.set_flow_run_state(run.id, later).state)
