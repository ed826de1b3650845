"""Automations that run a build again when its process or its whole machine has died.

They live on the server, since nothing else outlasts a machine. The flow bounds the attempts.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events import emit_event
from prefect.events.schemas.automations import AutomationCore

from gatecast.orchestration.deployments import HEARTBEAT_SECONDS, TAG

_EVENT = "prefect.flow-run."
_ENDINGS = ("Completed", "Failed", "Cancelled", "Crashed", "Skipped", "AwaitingRetry")
_OURS = {"prefect.resource.id": f"prefect.tag.{TAG}"}
_RUNS = {"prefect.resource.id": f"{_EVENT}*"}
_RETRY = {"state": "SCHEDULED", "name": "AwaitingRetry", "message": "It crashed, and runs again."}
SILENCE = "Its machine stopped sending heartbeats."
_REMEMBERED = timedelta(minutes=20)
"""Within this time, a server that has stayed up knows an event that it is sent twice."""


def install() -> dict[str, str]:
    """Creates the automations. It returns a mapping, as a step of a `prefect.yaml` must."""
    silent = _automation(
        "gatecast: a silent run has crashed",
        {
            "posture": "Proactive",
            "after": [f"{_EVENT}heartbeat"],
            "expect": [_EVENT + name for name in ("heartbeat", *_ENDINGS)],
            "within": timedelta(seconds=3 * HEARTBEAT_SECONDS),
        },
        {"state": "CRASHED", "message": SILENCE},
    )
    # Only after Running: a worker that cannot start the flow at all would crash it without end.
    crashed = _automation(
        "gatecast: retry a crashed run",
        {
            "posture": "Reactive",
            "after": [f"{_EVENT}Running"],
            "expect": [f"{_EVENT}Crashed"],
            "within": timedelta(days=1),
        },
        _RETRY,
    )
    # A busy server (3.10) may report one silence twice, and the second report undoes the retry.
    repeated = _automation(
        "gatecast: retry a run whose crash was reported twice",
        {
            "posture": "Reactive",
            "match": _RUNS | {"prefect.state-message": SILENCE},
            "after": [f"{_EVENT}Crashed"],
            "expect": [f"{_EVENT}Crashed"],
            "within": timedelta(seconds=2 * HEARTBEAT_SECONDS),  # Too soon for a new silence.
        },
        _RETRY,
    )
    with get_client(sync_client=True) as client:
        for automation in (silent, crashed, repeated):
            if not client.read_automations_by_name(automation.name):
                client.create_automation(automation)
    return {}


def recall_interrupted_runs() -> None:
    """Tells a restarted server again of the runs that it had in hand, so that they are retried.

    A server (3.10) holds back the event of a state for 15 minutes unless it remembers that of the
    state before, which has that state's id. A restart may also have lost a run's only heartbeat.
    """
    states = {"name": {"any_": ["Running", "Crashed", "AwaitingRetry"]}}
    ours = FlowRunFilter.model_validate({"tags": {"all_": [TAG]}, "state": states})
    related = [_OURS | {"prefect.resource.role": "tag"}]
    with get_client(sync_client=True) as client:
        newest = FlowRunSort.START_TIME_DESC
        for run in client.read_flow_runs(flow_run_filter=ours, sort=newest, limit=50):
            resource = {"prefect.resource.id": f"{_EVENT}{run.id}"}
            alive = [s for s in client.read_flow_run_states(run.id) if not s.is_crashed()]
            last = max(alive, key=lambda state: state.timestamp, default=None)
            if last and datetime.now(UTC) - last.timestamp < _REMEMBERED:
                emit_event(f"{_EVENT}{last.name}", resource, last.timestamp, related, id=last.id)
            if run.state_name == "Running":
                emit_event(f"{_EVENT}heartbeat", resource, related=related)


def deaths(run: FlowRun) -> int:
    """Counts how often a run has crashed. It is also started again after waiting for its turn."""
    with get_client(sync_client=True) as client:
        return sum(state.is_crashed() for state in client.read_flow_run_states(run.id))


def _automation(name: str, trigger: dict[str, Any], action: dict[str, str]) -> AutomationCore:
    ours = {
        "type": "event",
        "match": _RUNS,
        "match_related": _OURS,
        "for_each": ["prefect.resource.id"],
        "threshold": 1,
    }
    actions = [{"type": "change-flow-run-state", **action}]
    return AutomationCore.model_validate(
        {"name": name, "trigger": ours | trigger, "actions": actions}
    )
