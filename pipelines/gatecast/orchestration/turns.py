"""Keeps runs of one model apart, and keeps missed runs from piling up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.concurrency.sync import concurrency
from prefect.exceptions import ObjectAlreadyExists

LEASE_SECONDS = 60
"""How long a killed run goes on holding its model. The shortest that Prefect allows."""


@contextmanager
def turn(name: str) -> Iterator[None]:
    """One limit for all deployments of a model, on every machine."""
    limit = GlobalConcurrencyLimitCreate(name=f"gatecast-{name}", limit=1)
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_global_concurrency_limit(limit)
    held = ExitStack()
    held.enter_context(concurrency(limit.name, lease_duration=LEASE_SECONDS))
    try:
        yield
    finally:
        with suppress(HTTPError):  # The lease runs out by itself, and the build's result stands.
            held.close()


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
