"""The deployments of a set of configs, for `gatecast serve` and for work pools alike."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gatecast.config.schedule import Schedule
from gatecast.orchestration.served import Served, environment
from gatecast.system import telemetry
from gatecast.system.hashing import digest_of

FLOWS = "gatecast.orchestration.flows"
TAG = "gatecast"
NOTIFY_TAG = "notify:"
"""Marks a tag that names a notification block, for a run that cannot read its config."""
PATIENCE = {"PREFECT_CLIENT_MAX_RETRIES": "7"}
"""Has clients retry for four minutes. A server on SQLite waits one for a lock and answers 503,
which uses up Prefect's five retries."""
HEARTBEAT_SECONDS = 30
"""How often a run says that it is alive. Prefect allows no less."""


@dataclass(frozen=True)
class Deployment:
    function: str
    name: str
    description: str
    origin: str
    """A tag for the folder or the config that it came from."""
    configs: dict[str, Path] = field(default_factory=dict)
    schedule: Schedule | None = None
    models: tuple[str, ...] = ()
    """For a folder: the nightly deployments that it starts."""
    notify: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.function.replace('_', '-')}/{self.name}"

    def fields(self) -> dict[str, Any]:
        """Gives the settings that `serve` and a `prefect.yaml` spell alike."""
        fields = {
            "name": self.name,
            "description": self.description,
            "tags": [TAG, self.origin, *(NOTIFY_TAG + block for block in self.notify)],
            "schedules": [self.schedule.model_dump()] if self.schedule else [],
        }
        # None lifts the limit of an earlier registration. `turns` says why we use none.
        folder = {"parameters": {"models": list(self.models)}, "concurrency_limit": None}
        return fields | (folder if self.models else {})


def deployments_of(
    served: Sequence[Served], schedule: Schedule | None, owner: str
) -> list[Deployment]:
    """Lists two deployments for each config, and one for each folder, which gets `schedule`.

    `owner` tells equal paths on one server apart.
    """

    def origin(one: Served) -> str:
        return f"{TAG}-{digest_of(owner, str(one.origin))[:12]}"

    deployments = []
    for one in served:
        own = partial(
            Deployment, origin=origin(one), configs={one.name: one.path}, notify=one.notify
        )
        strict = f"Build {one.path.name} with fresh timings, and reject a regression."
        deployments += [
            own("convert", one.name, f"Build {one.path.name}."),
            own("nightly", one.name, strict, schedule=one.schedule),
        ]
    for folder, tag in {one.folder: origin(one) for one in served if one.folder}.items():
        models = tuple(one.name for one in served if one.folder == folder)
        name = folder.translate(str.maketrans("%&<>", "----"))
        every = f"Run the nightly build of every config in {folder}."
        deployments.append(Deployment("nightly_all", name, every, tag, {}, schedule, models))
    return deployments


def schedules_to_keep(deployments: Sequence[Deployment]) -> dict[str, list[str]]:
    """Gives the arguments of `retiring.unschedule`."""
    return {
        "origins": sorted({deployment.origin for deployment in deployments}),
        "scheduled": [str(deployment) for deployment in deployments if deployment.schedule],
    }


def prefect_yaml(deployments: Sequence[Deployment], pool: str, directory: str, out: str) -> str:
    """Writes out a `prefect.yaml` for workers that have our working directory at `directory`."""
    entries = []
    for deployment in deployments:
        configs = {name: Path(os.path.relpath(path)) for name, path in deployment.configs.items()}
        variables = {
            **environment(configs, out),
            **telemetry.OFF,
            **PATIENCE,
            "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
        }
        entries.append(
            {
                **deployment.fields(),
                "entrypoint": f"{FLOWS}.{deployment.function}",
                "work_pool": {"name": pool, "job_variables": {"env": variables}},
            }
        )
    entries[0]["push"] = [
        {"gatecast.orchestration.recovery.install": {}},
        {"gatecast.orchestration.retiring.unschedule": schedules_to_keep(deployments)},
    ]
    pull = [{"gatecast.orchestration.served.enter": {"directory": directory}}]
    text, yaml = io.StringIO(), YAML()
    yaml.width = 1 << 20
    yaml.dump({"pull": pull, "deployments": entries}, text)
    return (
        f"# From `gatecast prefect-yaml`. Apply it with `prefect deploy --all`.\n{text.getvalue()}"
    )
