"""The description that is published beside a model. It holds no path of this machine."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gatecast.engine.build import Built
from gatecast.engine.feeds import Feeds
from gatecast.engine.outcome import Outcome
from gatecast.engine.source import LoadedSource
from gatecast.publishing.provenance import Origin, Provenance
from gatecast.result import Candidate, Machine
from gatecast.steps import Step
from gatecast.system.hashing import digest_of
from gatecast.system.redaction import redacted
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Signature

MANIFEST_VERSION = 1
_LOCAL: Any = {
    "log": True,
    "bad_input": True,
    "diagnosis": True,
    "generations": True,
    "attempts": {"__all__": {"diagnosis"}},
}


def manifest_of(built: Built, source: LoadedSource, workspace: Workspace) -> dict[str, Any]:
    plan, config = source.plan, source.plan.project.config
    processor = source.feeds.picture_processor
    has_steps = plan.has_pictures and not (source.feeds.lacks_scaling or processor)
    stages = [
        {
            **row.model_dump(mode="json", exclude=_LOCAL),
            "kind": outcome.step.kind,
            "via": outcome.step.stage.via,
            "options": _options(outcome.step),
        }
        for row, outcome in zip(built.result.stages, built.outcomes, strict=True)
    ]
    return {
        "format_version": MANIFEST_VERSION,
        "name": config.name,
        "target": built.result.target,
        **_contest(built.result.candidates),
        "version": workspace.id,
        "created": f"{workspace.started:%Y-%m-%dT%H:%M:%SZ}",
        "gatecast": version("gatecast"),
        "source": {"model": _without_folders(config.model), "digest": source.model.digest},
        "model": {
            "file": built.model.path.name,
            **built.model.model_dump(mode="json", exclude={"path"}),
        },
        "image": source.feeds.image.model_dump(mode="json") if has_steps else None,
        "picture_processor": processor and processor.model_dump(mode="json"),
        "audio": config.data.audio and config.data.audio.model_dump(mode="json"),
        "state": _state(built.model.signature, source.feeds),
        "machine": Machine.of(built.starts).model_dump(),
        "stages": stages,
        "provenance": _provenance(built, source, workspace).model_dump(mode="json"),
    }


def _contest(candidates: tuple[Candidate, ...]) -> dict[str, Any]:
    """For `best`: which entrant won, and the others' figures. A cause may hold a local path."""
    listed = [one.model_dump(mode="json", exclude={"fidelity", "cause"}) for one in candidates]
    return {"winner": candidates[0].target, "candidates": listed} if candidates else {}


def _state(signature: Signature, feeds: Feeds) -> dict[str, str] | str | None:
    pairs = {signature.outputs[o].name: signature.inputs[i].name for o, i in feeds.state.items()}
    return pairs or ("internal" if feeds.streams else None)


def _provenance(built: Built, source: LoadedSource, workspace: Workspace) -> Provenance:
    plan = source.plan
    first = Origin(
        id=plan.load.id,
        output=source.model.digest,
        toolchain=plan.load.stage.toolchain,
        options=_options(plan.load),
        graph=digest_of(source.model.ops),
    )
    stages = (first, *(_origin(outcome, source) for outcome in built.outcomes))
    names = dict.fromkeys(stage.toolchain for stage in stages)
    return Provenance(stages=stages, tools={n: _tools(workspace.toolchain(n)) for n in names})


def _origin(outcome: Outcome, source: LoadedSource) -> Origin:
    step, record = outcome.step, outcome.produced.record if outcome.produced else None
    side = record.digest if record and not step.stage.gives else None
    feed = source.feeds.read_by(step)
    return Origin(
        id=step.id,
        output=side or outcome.after.model.digest,
        toolchain=step.stage.toolchain,
        options=_options(step),
        repairs=step.repairs,
        data=digest_of(feed.identity) if feed else None,
        code={Path(path).name: digest for path, digest in (record.reads if record else {}).items()},
        ratio=outcome.row().ratio if step.stage.gives else None,
    )


def _tools(toolchain: Toolchain) -> dict[str, str]:
    if toolchain.interpreter:
        return {"gatecast": version("gatecast"), "interpreter": toolchain.digest[:8]}
    lines = "\n".join([toolchain.lock_file.read_text(), *toolchain.requirements])
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", lines, re.MULTILINE))
    return {"gatecast": version("gatecast"), "python": toolchain.python_version, **pins}


def _options(step: Step) -> dict[str, Any]:
    return {
        key: _without_folders(value) if isinstance(value, str) else value
        for key, value in step.options.model_dump(mode="json").items()
    }


def _without_folders(reference: str) -> str:
    """Cuts an absolute path, alone or behind a prefix such as `python:`, down to its last part."""
    return re.sub(r"(^|:)[/~].*/(?=.)", r"\1", redacted(reference))
