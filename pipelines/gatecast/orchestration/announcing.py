"""Tells Prefect, and through it people, what came of a run."""

from collections.abc import Sequence
from typing import Any

from prefect import State, get_client
from prefect.artifacts import create_table_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.logging.loggers import flow_run_logger
from prefect.states import Completed, Failed
from prefect.utilities.asyncutils import run_coro_as_sync
from slugify import slugify

from gatecast.orchestration.deployments import NOTIFY_TAG
from gatecast.reporting.summary import COLUMNS, cells, next_step, outcome, ranking
from gatecast.result import Result
from gatecast.system.redaction import redacted


def conclude(result: Result) -> State[Any]:
    """Records the table and an event for each build, and gives the flow run's final state."""
    rows = [
        {"target": build.target, **dict(zip(COLUMNS, cells(stage), strict=True))}
        for build in result.builds
        for stage in build.stages
    ]
    key = slugify(f"gatecast-{result.name}")
    create_table_artifact(rows, key=key, description=f"Status: {result.status}")
    for build in result.builds:
        if build.candidates:
            headings, *ranked = ranking(build)
            table = [dict(zip(headings, row, strict=True)) for row in ranked]
            create_table_artifact(table, key=f"{key}-{slugify(build.target)}-candidates")
        details = {"target": build.target, "stopped_at": build.stopped_at}
        emit(result.name, build.status, build.message, report=str(result.report), **details)
    message = "\n".join(
        filter(None, (t for b in result.builds for t in (b.message, outcome(b), next_step(b))))
    )
    return Completed(message=message) if result.status == "passed" else Failed(message=message)


def emit(name: str, status: str, message: str, **details: str | None) -> None:
    resource = {"prefect.resource.id": f"gatecast.model.{name}", "prefect.resource.name": name}
    emit_event(f"gatecast.build.{status}", resource, payload={"message": message, **details})


def listeners_of(run: FlowRun) -> tuple[str, ...]:
    """Gives the config's `notify`, as it was when the deployment was registered."""
    return tuple(tag.removeprefix(NOTIFY_TAG) for tag in run.tags if tag.startswith(NOTIFY_TAG))


def never_started(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """Announces a run that crashed before it began. One that had begun is retried instead."""
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(flow_run.id)
        if run.run_count or not run.deployment_id:
            return
        name = client.read_deployment(run.deployment_id).name
    message = f"its process died before the build began. {state.message}"
    emit(name, "error", message)
    notify(run, listeners_of(run), name, message)


def notify(run: FlowRun, blocks: Sequence[str], name: str, message: str) -> None:
    for slug in blocks:
        try:
            block = Block.load(slug)
            if not isinstance(block, NotificationBlock):
                raise TypeError("it is not a notification block")
            subject = f"gatecast: {name} did not pass"
            if sending := block.notify(f"{name}: {message}", subject):
                run_coro_as_sync(sending)  # Some blocks have only an asynchronous method.
        except Exception as error:  # Each block has its own errors, and none may hide the verdict.
            flow_run_logger(run).error("Could not notify %s: %s", slug, redacted(str(error)))
