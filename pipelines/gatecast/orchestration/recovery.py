"""Automations that run a build again when its process or its whole machine has died.

They live on the server, since nothing else outlasts a machine. The flow bounds the attempts.
"""

from datetime import timedelta
from typing import Any

from prefect import get_client
from prefect.events.schemas.automations import AutomationCore

from gatecast.orchestration.deployments import HEARTBEAT_SECONDS, TAG

_EVENT = "prefect.flow-run."
_ENDINGS = ("Completed", "Failed", "Cancelled", "Crashed", "Skipped", "AwaitingRetry")


def install() -> dict[str, str]:
    """Also a step of the generated `prefect.yaml`, which is why it returns a mapping."""
    silent = _automation(
        "gatecast: a silent run has crashed",
        {
            "posture": "Proactive",
            "after": [f"{_EVENT}heartbeat"],
            "expect": [_EVENT + name for name in ("heartbeat", *_ENDINGS)],
            "within": timedelta(seconds=3 * HEARTBEAT_SECONDS),
        },
        {"state": "CRASHED", "message": "Its machine stopped sending heartbeats."},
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
        {"state": "SCHEDULED", "name": "AwaitingRetry", "message": "It crashed, and runs again."},
    )
    with get_client(sync_client=True) as client:
        for automation in (silent, crashed):
            if not client.read_automations_by_name(automation.name):
                client.create_automation(automation)
    return {}


def _automation(name: str, trigger: dict[str, Any], action: dict[str, str]) -> AutomationCore:
    ours = {
        "type": "event",
        "match": {"prefect.resource.id": f"{_EVENT}*"},
        "match_related": {"prefect.resource.id": f"prefect.tag.{TAG}"},
        "for_each": ["prefect.resource.id"],
        "threshold": 1,
    }
    actions = [{"type": "change-flow-run-state", **action}]
    return AutomationCore.model_validate(
        {"name": name, "trigger": ours | trigger, "actions": actions}
    )
