"""The flows that deployments run, and the one that reports `gatecast run` to a server."""

import logging
import time
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from prefect import State, flow, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Completed, Failed
from pydantic import Field

from gatecast.config.gate_settings import Share
from gatecast.config.project import load
from gatecast.monitor import Monitor
from gatecast.orchestration import announcing, recovery, served, turns
from gatecast.orchestration.tasks import TaskMonitor
from gatecast.planning.load import load as load_plan
from gatecast.planning.plan import Plan
from gatecast.result import Result
from gatecast.system.redaction import redacted
from gatecast.workflows.run import run_plan
from gatecast_stages.errors import GatecastError, StageError

Ratio = Annotated[float, Field(gt=0, allow_inf_nan=False)]

MAX_DEATHS = 3
"""A run whose process has died this often is not built again."""
SKIPPED = "A later run of this schedule is already due."
POLL_SECONDS = 2
ANSWER_SECONDS = 30
RECOVERY_SECONDS = 30
"""A crashed run that the server has not scheduled again by then stays crashed."""
PENDING_SECONDS = 600
"""A run that has not begun by then was lost with the process that was to start it."""


@flow(persist_result=False, on_crashed=[announcing.never_started])
def convert(
    targets: list[str] | None = None,
    max_ratio: Ratio | None = None,
    max_drop: Share | None = None,
    no_cache: bool = False,
) -> State[Any]:
    """Build a model, as `gatecast run` does.

    Args:
        targets: Some of the config's targets. Default: all of them.
        max_ratio: In place of the config's `gate.max_ratio`.
        max_drop: In place of `verify`'s `max_drop`.
        no_cache: Rerun stages and timings.
    """
    return _build_served(targets, max_ratio, max_drop, cache=not no_cache)


@flow(persist_result=False, on_crashed=[announcing.never_started])
def nightly(
    targets: list[str] | None = None, max_ratio: Ratio | None = None, max_drop: Share | None = None
) -> State[Any]:
    """Build a model with fresh timings, and reject a regression.

    Args:
        targets: Some of the config's targets. Default: all of them.
        max_ratio: In place of the config's `gate.max_ratio`.
        max_drop: In place of `verify`'s `max_drop`.
    """
    return _build_served(targets, max_ratio, max_drop, nightly=True)


@flow(persist_result=False)
def nightly_all(models: list[str]) -> State[Any]:
    """Start each model's nightly deployment, on whichever worker is free, and wait for them all."""
    if turns.superseded(run := _begin()):
        return Completed(name="Skipped", message=SKIPPED)
    # A folder's run waits for others, so several of them could take up every worker.
    with turns.turn("folder", str(deployment.name), run):
        return _build_all(list(dict.fromkeys(models)), run)


def _build_all(models: list[str], run: FlowRun) -> State[Any]:
    started: dict[str, UUID] = {}
    failures = []
    for name in models:
        try:  # With the key, a retry of this run finds the same children.
            child: Any = run_deployment(
                f"nightly/{name}", timeout=0, idempotency_key=f"{run.id}/{name}"
            )
            started[name] = child.id
        except (ObjectNotFound, ValueError):
            failures.append(f"{name}: there is no deployment nightly/{name}")
    for name, id in started.items():
        if not (state := _await_end(id)).is_completed():
            failures.append(f"{name}: {state.message or state.name}")
    tally = f"{len(models) - len(failures)} of {len(models)} models passed"
    return Failed(message="\n".join([tally, *failures])) if failures else Completed(message=tally)


def run_reported(
    plan: Plan, out: Path | str, monitor: Monitor, cache: bool, refresh: bool
) -> Result:
    """Runs a plan as a flow run. A server that fails, at any time, does not stop the build."""
    try:
        check_server()
    except StageError as error:
        monitor.note(f"warning: {error}. This run is not reported to it")
        return run_plan(plan, out, monitor, cache, refresh)
    results: list[Result] = []
    errors: list[Exception] = []
    for handler in logging.getLogger().handlers:
        if handler.name == "console":  # The monitor already shows the run.
            handler.setLevel(logging.CRITICAL)

    @flow(name="convert", flow_run_name=plan.project.config.name, persist_result=False)
    def reported() -> State[Any]:
        try:
            results.append(run_plan(plan, out, TaskMonitor(monitor), cache, refresh))
        except Exception as error:
            errors.append(error)
            raise
        return announcing.conclude(results[0])

    try:
        state = reported(return_state=True)
        trouble = state.message if state.is_crashed() or not results else None
    except Exception as error:  # The engine has errors of its own beside those of its client.
        trouble = str(error)
    if errors:
        raise errors[0]
    if trouble:
        monitor.note(f"warning: {_about_the_api('failed', trouble)}. It may not show this run")
    return results[0] if results else run_plan(plan, out, monitor, cache, refresh)


def check_server() -> None:
    """Raises unless the server answers a call that needs credentials, as its health does not."""
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}):
        try:
            with get_client({"timeout": ANSWER_SECONDS}, sync_client=True) as client:
                client.read_flows(limit=1)
                client.raise_for_api_version_mismatch()
        except Exception as error:  # As above.
            raise StageError(_about_the_api("does not answer", error.__cause__ or error)) from None


def _about_the_api(verb: str, reason: object) -> str:
    first_line = str(reason).strip().partition("\n")[0]
    return redacted(f"the Prefect API at {PREFECT_API_URL.value()} {verb}: {first_line}")


def _build_served(
    targets: list[str] | None,
    max_ratio: float | None,
    max_drop: float | None,
    cache: bool = True,
    nightly: bool = False,
) -> State[Any]:
    name, run = deployment.name, _begin()
    budgets = {"gate.max_ratio": max_ratio, "stages.verify.max_drop": max_drop}
    overrides = [f"{key}={float(value)}" for key, value in budgets.items() if value is not None]
    listeners = announcing.listeners_of(run)  # For a config that can no longer be read.
    try:
        path, out = served.locate(name)
        listeners = load(path).config.notify
        if run.run_count > MAX_DEATHS and recovery.deaths(run) >= MAX_DEATHS:
            raise StageError(f"its process died {MAX_DEATHS} times, most often for want of memory")
        if turns.superseded(run):
            return Completed(name="Skipped", message=SKIPPED)
        with turns.turn("model", str(name), run):
            plan = load_plan(path, overrides, targets)
            result = run_plan(plan, out, TaskMonitor(), cache, False, nightly)
        state = announcing.conclude(result)
    except Exception as error:  # People hear of every failure, and a bug is one too.
        if not isinstance(error, GatecastError | OSError):
            get_run_logger().exception("An unexpected error")
        state = Failed(message=(message := redacted(str(error))))
        announcing.emit(name, "error", message)
    if state.is_failed():
        announcing.notify(run, listeners, name, str(state.message))
    return state


def _begin() -> FlowRun:
    """Ties this process to the `serve` that started it, if one did, and gives its flow run."""
    served.end_with_serve()
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def _await_end(id: UUID) -> State[Any]:
    with get_client(sync_client=True) as client:
        while True:
            if state := client.read_flow_run(id).state:
                age = time.time() - state.timestamp.timestamp()
                if state.is_pending() and age > PENDING_SECONDS:
                    return Failed(message=f"it did not begin within {PENDING_SECONDS} s")
                if state.is_final() and (not state.is_crashed() or age > RECOVERY_SECONDS):
                    return state
            time.sleep(POLL_SECONDS)
