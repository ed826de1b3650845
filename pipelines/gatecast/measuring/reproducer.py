"""Leaves a folder for a bug report, which needs nothing of gatecast."""

import json
import platform
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import gatecast_stages
from gatecast.config.gate_settings import GateSettings
from gatecast.gate import signature
from gatecast.gate.comparison import Comparison
from gatecast.gate.report import GateReport
from gatecast.gate.sizes import sizes_for
from gatecast.measuring.placement import BENCH, place
from gatecast.system import machine
from gatecast.system.hashing import digest_of
from gatecast.system.home import home
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import GatecastError
from gatecast_stages.messages.feed import Survey

SCRIPT = Path(gatecast_stages.__file__).parent / "reproducer" / "reproduce.py"
RERUN = SCRIPT.with_name("rerun_stage.py")

_README = """# {title}

    {cause}

To see it:

    pip install -r requirements.txt
    python reproduce.py

The script loads {models}, and runs on {data}.

| file | content |
|---|---|
| `case.json` | The stage and its options, the machine, and what was measured |
| `requirements.txt` | The packages that ran {runs} |
| `stage-requirements.txt` | The packages that ran the stage, where there was one |

The models hold your weights. Check that you may share them.
"""
_HOW_TO_RERUN = """
To put `before/` through the stage's tool again, with none of gatecast's settings or repairs:

    pip install -r stage-requirements.txt
    python rerun_stage.py
"""


@dataclass(frozen=True)
class Failure:
    title: str
    cause: str
    before: Artifact
    stage: Mapping[str, object]
    """What was done to `before`."""
    comparison: Comparison | None
    """None where the stage broke, and gave no model."""
    report: GateReport
    wanted: str
    """The value of `gate.reproducer`."""
    toolchain: Toolchain | None = None
    survey: Survey = field(default_factory=Survey)


def with_reproducer(workspace: Workspace, failure: Failure, log: Path) -> GateReport:
    """Writes the folder, unless the config wants none, and names it in the failure's report."""
    with suppress(OSError, GatecastError):  # A full disk must not hide the verdict.
        if failure.wanted != "off":
            return failure.report.with_evidence(reproducer=_write(workspace, failure, log))
    return failure.report


def _write(workspace: Workspace, failure: Failure, log: Path) -> Path:
    """Writes each failure's folder once."""
    comparison = failure.comparison
    models = {"before": failure.before}
    if comparison:
        changed = signature.difference(comparison.expected, comparison.candidate.signature)
        models["after"] = comparison.candidate if changed else comparison.as_expected
    data = comparison.feed.identity if comparison and failure.wanted == "with-data" else None
    key = digest_of([m.identity for m in models.values()], failure.cause, dict(failure.stage), data)
    folder = home() / "reproducers" / key[:16]
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            _fill(workspace, failure, models, draft, log)
            with suppress(OSError):  # Another run has just written it.
                draft.rename(folder)
    return folder


def _fill(
    workspace: Workspace, failure: Failure, models: dict[str, Artifact], folder: Path, log: Path
) -> None:
    comparison, report = failure.comparison, failure.report
    settings = comparison.budget.settings if comparison else GateSettings()
    places = {role: place(workspace, m.format, settings.runtime) for role, m in models.items()}
    for role, model in models.items():
        shutil.copytree(model.path.parent, folder / role)
    timing = report.worst
    survey = comparison.feed.survey if comparison else failure.survey
    sizes = sizes_for(failure.before.signature, settings.dims, survey.sizes)
    dims = timing.dims if timing else sizes[0]
    case = {
        "cause": failure.cause,
        "stage": dict(failure.stage),
        "machine": {"cpu": machine.cpu(), "system": platform.platform()},
        "runtimes": report.runtimes,
        "threads": timing.threads if timing else settings.threads[0],
        **settings.runtime.public,
        "dims": dims,
        "constants": survey.constants,
        "models": {role: _described(role, model) for role, model in models.items()},
        "measured": report.model_dump(mode="json", include={"timings", "checks", "diagnosis"}),
    }
    private = [workspace.folder, home(), Path.home(), Path(tempfile.gettempdir())]
    private += [comparison.feed.path] if comparison and comparison.feed.path else []
    (folder / "case.json").write_text(_without(private, json.dumps(case, indent=1)), "utf-8")
    runnable = []
    for role, model in models.items():
        if format_named(model.format).from_code:  # It says where the module's code is.
            file = folder / role / model.path.name
            text = _without(private, json.dumps(json.loads(file.read_bytes())))
            file.unlink()
            file.write_text(text, "utf-8")
        else:
            runnable.append(places[role].toolchain)
    shutil.copyfile(SCRIPT, folder / SCRIPT.name)
    (folder / "requirements.txt").write_text(_requirements(runnable))
    if failure.toolchain:
        (folder / "stage-requirements.txt").write_text(_requirements([failure.toolchain]))
    data = "generated inputs"
    if comparison and failure.wanted == "with-data":
        data = "one of your samples"
        for (role, model), feed in zip(models.items(), comparison.feeds(dims), strict=True):
            with workspace.workers[places[role].toolchain].child([BENCH], log) as child:
                limit = settings.time_limit
                child.call(f"{BENCH}:choose_inputs", limit, model=model, feed=feed, dims=dims)
                child.call(f"{BENCH}:save_inputs", limit, destination=folder / f"{role}.npz")
    text = _README.format(
        title=failure.title,
        cause=" ".join(json.loads(_without(private, json.dumps(failure.cause))).split()),
        models="the models in `before/` and `after/`" if comparison else "the model in `before/`",
        data=data,
        runs="the models" if comparison else "the model",
    )
    if failure.stage.get("tool"):
        shutil.copyfile(RERUN, folder / RERUN.name)
        text += _HOW_TO_RERUN
    (folder / "README.md").write_text(text, "utf-8")


def _without(folders: list[Path], document: str) -> str:
    """Blanks these paths in JSON. No pattern would do, since a layer's name looks like a path."""
    forms = {str(form) for path in folders for form in (path, path.resolve()) if form.name}
    escaped = (re.escape(json.dumps(form)[1:-1]) for form in sorted(forms, key=len, reverse=True))
    return re.sub(rf"(?:{'|'.join(escaped)})(?![\w-])", "...", document)


def _described(role: str, model: Artifact) -> dict[str, object]:
    interface = model.signature.model_dump(mode="json")
    path = f"{role}/{model.path.name}"
    return {"format": model.format, "path": path, "settings": model.settings, **interface}


def _requirements(toolchains: list[Toolchain]) -> str:
    """Lists the toolchains' packages. Of two pins the later wins, since it is the candidate's."""
    pins = {}
    for toolchain in toolchains:
        for line in (*toolchain.lock_file.read_text().splitlines(), *toolchain.requirements):
            if "/" in line and (named := re.match(r"([\w.-]+)(\[.*\])?\s*@", line)):
                line = named[1]  # The rest is a private path, or an address that may hold a token.
            if line[:1].isalnum() and "/" not in line:
                pins[line.partition("=")[0]] = line
    return "".join(f"{line}\n" for line in pins.values())
