"""Puts a build that passed at `<out>/<name>/<target>/latest/`."""

import json
import re
import shutil
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gatecast import atomic
from gatecast.building import Built
from gatecast.digests import digest_path, files_in
from gatecast.planning.plan import Plan
from gatecast.result import Machine
from gatecast.stepping import Stepper
from gatecast_stages.artifact import Artifact

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1


def publish(folder: Path, model: Artifact, manifest: dict[str, Any], run_id: str) -> Path:
    """Writes a new version whole, and only then moves `latest`. Returns the model's path."""
    latest, stored = folder / "latest", model.path.parent
    if not _holds(latest, manifest):
        finished = folder / "versions" / run_id
        partial = atomic.temporary_beside(finished)
        try:
            shutil.copytree(stored, partial)
            files = {f.relative_to(stored).as_posix(): digest_path(f) for f in files_in(stored)}
            text = json.dumps({**manifest, "version": run_id, "files": files}, indent=2)
            (partial / MANIFEST).write_text(text + "\n", encoding="utf-8")
            partial.rename(finished)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        atomic.point_link(latest, f"versions/{run_id}")
    return latest / model.path.name


def manifest_of(plan: Plan, built: Built, stepper: Stepper, host: Machine) -> dict[str, Any]:
    """With no path of this machine in it."""
    written = plan.project.config.model
    data = (listing for listing in (plan.calibration, plan.evaluation) if listing)
    pictures = any(listing.kind == "images" for listing in data)
    stages = [
        {
            **row.model_dump(mode="json", exclude={"log", "bad_input"}),
            "kind": outcome.step.kind,
            "via": outcome.step.stage.via,
            "options": {
                key: _without_folders(value) if isinstance(value, str) else value
                for key, value in outcome.step.options.model_dump(mode="json").items()
            },
        }
        for row, outcome in zip(built.result.stages, built.outcomes, strict=True)
    ]
    return {
        "format_version": MANIFEST_VERSION,
        "name": plan.project.config.name,
        "target": built.result.target,
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "gatecast": version("gatecast"),
        "source": {"model": _without_folders(written), "digest": stepper.source.digest},
        "model": {
            "file": built.model.path.name,
            **built.model.model_dump(
                mode="json", include={"format", "digest", "size_bytes", "signature"}
            ),
        },
        "image": stepper.feeds.image.model_dump(mode="json") if pictures else None,
        "machine": host.model_dump(),
        "stages": stages,
    }


def _without_folders(reference: str) -> str:
    """Cuts an absolute path, alone or behind a prefix such as `python:`, down to its last part."""
    return re.sub(r"(^|:)[/~].*/(?=.)", r"\1", reference)


def _holds(latest: Path, manifest: dict[str, Any]) -> bool:
    """Whether this very model is already published, undamaged, under the same description."""
    with suppress(OSError, ValueError, KeyError):
        old = json.loads((latest / MANIFEST).read_bytes())
        return all(old[key] == manifest[key] for key in ("source", "model", "image")) and all(
            digest_path(latest / name) == digest for name, digest in old["files"].items()
        )
    return False
