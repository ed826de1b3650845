"""The deployments of a set of configs, for `gatecast serve` and for work pools alike."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gatecast import telemetry
from gatecast.config.nightly import Schedule
from gatecast.orchestration.served import Served, environment

FLOWS = "gatecast.orchestration.flows"
TAG = "gatecast"
HEARTBEAT_SECONDS = 30
"""The shortest that Prefect allows."""


@dataclass(frozen=True)
class Deployment:
    function: str
    name: str
    description: str
    configs: dict[str, Path] = field(default_factory=dict)
    schedule: Schedule | None = None
    models: tuple[str, ...] = ()
    """For a folder: the nightly deployments that it starts."""

    def __str__(self) -> str:
        return f"{self.function.replace('_', '-')}/{self.name}"

    def fields(self) -> dict[str, Any]:
        """Those that both ways of deploying spell alike."""
        fields = {
            "name": self.name,
            "description": self.description,
            "tags": [TAG],
            "schedules": [self.schedule.model_dump()] if self.schedule else [],
        }
        # A folder's run waits for others, so several of them could take up every worker.
        alone = {"limit": 1, "collision_strategy": "ENQUEUE"}
        folder = {"parameters": {"models": list(self.models)}, "concurrency_limit": alone}
        return fields | (folder if self.models else {})


def deployments_of(served: Sequence[Served], schedule: Schedule | None) -> list[Deployment]:
    """`schedule` is for the deployments that build a whole folder."""
    deployments = []
    for one in served:
        configs = {one.name: one.path}
        strict = f"Build {one.path.name} with fresh timings, and reject a regression."
        deployments += [
            Deployment("convert", one.name, f"Build {one.path.name}.", configs),
            Deployment("nightly", one.name, strict, configs, one.schedule),
        ]
    for folder in dict.fromkeys(one.folder for one in served if one.folder):
        models = tuple(one.name for one in served if one.folder == folder)
        name = folder.translate(str.maketrans("%&<>", "----"))
        every = f"Run the nightly build of every config in {folder}."
        deployments.append(Deployment("nightly_all", name, every, {}, schedule, models))
    return deployments


def prefect_yaml(deployments: Sequence[Deployment], pool: str, directory: str, out: str) -> str:
    """Paths are relative to the working directory, which each worker has at `directory`."""
    entries = []
    for deployment in deployments:
        configs = {name: Path(os.path.relpath(path)) for name, path in deployment.configs.items()}
        variables = {
            **environment(configs, out),
            **telemetry.OFF,
            "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
        }
        entries.append(
            {
                **deployment.fields(),
                "entrypoint": f"{FLOWS}.{deployment.function}",
                "work_pool": {"name": pool, "job_variables": {"env": variables}},
            }
        )
    entries[0]["push"] = [{"gatecast.orchestration.recovery.install": {}}]
    pull = [{"gatecast.orchestration.served.enter": {"directory": directory}}]
    text, yaml = io.StringIO(), YAML()
    yaml.width = 1 << 20
    yaml.dump({"pull": pull, "deployments": entries}, text)
    return (
        f"# From `gatecast prefect-yaml`. Apply it with `prefect deploy --all`.\n{text.getvalue()}"
    )
