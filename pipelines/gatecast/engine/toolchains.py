"""Works out which toolchains a plan uses, and what their workers have to import."""

from collections import defaultdict

from gatecast.measuring.placement import place
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.steps import Step, all_stages
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.web_toolchain import WebToolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.catalog import format_named
from gatecast_stages.messages.metrics import METRICS, SCORING
from gatecast_stages.options import RewriteOptions

EXECUTE = "gatecast_stages.worker.run_stage"
WAVEFORM_TOOLCHAIN = "runtimes"

Imports = dict[Toolchain, list[str]]


def open_workspace(
    plan: Plan, monitor: Monitor, cache: bool = True, fresh_timings: bool = False
) -> Workspace:
    """Opens a workspace in which the config's own packages reach all of the user's code."""
    project, source = plan.project, plan.load.stage.toolchain
    names = {step.stage.toolchain for step in plan.steps if step.options.code_fields}
    names |= {source, *(part.load.stage.toolchain for part in plan.parts)}
    own = {name: Toolchain(name, project.config.requirements) for name in names}
    if project.config.interpreter:
        own[source] = Toolchain(source, (), project.path(project.config.interpreter))
    return Workspace(project.folder, monitor, cache, fresh_timings, own)


def toolchains_for(plan: Plan) -> list[Toolchain]:
    """Lists a plan's toolchains in the order of first use."""
    workspace = open_workspace(plan, Monitor())
    names = [part.load.stage.toolchain for part in plan.parts]
    kinds = {data.kind for data in (plan.calibration, plan.evaluation) if data}
    if "audio" in kinds and plan.project.config.data.audio:
        names.append(WAVEFORM_TOOLCHAIN)
    elif kinds & {"text", "audio"}:
        unprepared = (p for p in plan.parts if not format_named(str(p.load.stage.gives)).prepare)
        names += map(processing_toolchain, unprepared)
    used = [*map(workspace.toolchain, names), *imports_from(plan, workspace)]
    truth = plan.evaluation.truth if plan.evaluation else None
    if truth and any(m.needs_libraries for m in METRICS.values() if m.truth == truth.kind):
        used.append(Toolchain(SCORING))
    return list(dict.fromkeys([*used, *web_toolchains(plan)]))


def web_toolchains(plan: Plan) -> list[Toolchain]:
    """Lists the toolchain of the web runtimes, if a gate needs it."""
    return [WebToolchain()] if any("browser" in step.gate.runtime for step in plan.steps) else []


def processing_toolchain(plan: Plan) -> str:
    """Names the one that runs a tokenizer. It has PyTorch only if the source needs that anyway."""
    return "torch" if plan.load.stage.toolchain == "torch" else "processors"


def modules_for(step: Step) -> tuple[str, ...]:
    return (EXECUTE, step.stage.run, *step.stage.preload)


def imports_from(plan: Plan, workspace: Workspace, first: str = "") -> Imports:
    """Lists what the stages and gates import, from the step with the id `first` on."""
    wanted: Imports = defaultdict(list)
    for chain in plan.chains:
        ids = [step.id for step in chain.steps]
        for step in chain.steps[ids.index(first) if first in ids else 0 :]:
            own = workspace.toolchain(step.stage.toolchain)
            wanted[own] += modules_for(step) if step.stage.run else ()
            if step.mode == "static" and step.gate.repair:  # It nearly always gets a rewrite.
                for stage in (s for s in all_stages() if s.takes == step.stage.takes):
                    if issubclass(stage.options, RewriteOptions):
                        wanted[workspace.toolchain(stage.toolchain)].append(stage.run)
            for format in filter(None, (step.stage.takes, step.stage.gives)):
                where = place(workspace, format, step.gate.runtime)
                wanted[workspace.toolchain(format_named(format).toolchain)] += ()
                wanted[where.toolchain] += where.modules if format == step.stage.gives else ()
    return wanted
