"""One run of one config. The command line, Prefect and Python callers all come through here."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gatecast import machine
from gatecast.building import Built, build
from gatecast.config.project import load as load_project
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan, make_plan
from gatecast.publishing import manifest_of, publish
from gatecast.result import BuildResult, Machine, Result, StageResult, worst
from gatecast.stepping import Stepper, log_of
from gatecast.toolchains import Toolchain
from gatecast.workspace import Workspace
from gatecast_stages.errors import GatecastError, InputError, suggest


def load(
    config: str | Path, overrides: Sequence[str] = (), targets: Sequence[str] | None = None
) -> Plan:
    """Read and check a config, and keep only `targets`. A bad one raises `InputError`."""
    plan = make_plan(load_project(Path(config), overrides))
    known = [chain.target for chain in plan.chains]
    for target in set(targets or ()) - set(known):
        raise InputError(f'{config} has no target "{target}". {suggest(target, known)}')
    return replace(plan, chains=tuple(c for c in plan.chains if c.target in (targets or known)))


def run(
    config: str | Path,
    out: str | Path = "artifacts",
    *,
    overrides: Sequence[str] = (),
    cache: bool = True,
    refresh: bool = False,
    monitor: Monitor | None = None,
) -> Result:
    """Build every target of a config. A config that cannot work raises `InputError`."""
    plan = load(config, overrides)
    return run_plan(plan, Path(out), monitor or Monitor(), cache, refresh)


def run_plan(
    plan: Plan, out: Path | str, monitor: Monitor, cache: bool, refresh: bool, nightly: bool = False
) -> Result:
    name, out = plan.project.config.name, Path(out).absolute()
    if blocked := next((p for p in (out / name, out, *out.parents) if p.is_file()), None):
        raise InputError(f"{blocked} is a file, where the output needs a folder. Change --out")
    builds: list[BuildResult] = []
    runtimes: dict[str, str] = {}
    with open_workspace(plan, monitor, cache) as workspace:
        workspace.reuse_timings &= not nightly
        try:
            stepper = Stepper(plan, workspace, refresh or nightly)
        except GatecastError as error:
            builds = _unloaded(plan, workspace, error)
        else:
            for chain in plan.chains:
                built = build(stepper, chain, monitor)
                runtimes |= _runtimes(built)
                builds.append(built.result)
                if built.result.status == "passed":
                    host = Machine(cpu=machine.cpu(), runtimes=_runtimes(built))
                    manifest = manifest_of(plan, built, stepper, host)
                    path = publish(out / name / chain.target, built.model, manifest, workspace.id)
                    builds[-1] = built.result.model_copy(update={"artifact": path})
    return Result(
        name=name,
        status=worst(build.status for build in builds),
        machine=Machine(cpu=machine.cpu(), runtimes=runtimes),
        builds=tuple(builds),
    )


def open_workspace(plan: Plan, monitor: Monitor, cache: bool = True) -> Workspace:
    """With the config's own packages in each toolchain that runs the user's code."""
    project, source = plan.project, plan.load.stage
    workspace = Workspace(project.folder, monitor, cache)
    steps = (step for chain in plan.chains for step in chain.steps)
    names = {step.stage.toolchain for step in steps if step.options.code_fields}
    for name in names | {source.toolchain}:
        workspace.toolchains[name] = Toolchain(name, project.config.requirements)
    if project.config.interpreter:
        interpreter = project.path(project.config.interpreter)
        workspace.toolchains[source.toolchain] = Toolchain(source.toolchain, (), interpreter)
    return workspace


def _unloaded(plan: Plan, workspace: Workspace, error: GatecastError) -> list[BuildResult]:
    log = log_of(workspace, plan.load)
    row = StageResult(
        id=plan.load.id,
        verdict="error",
        cause=str(error),
        bad_input=isinstance(error, InputError),
        log=log if log.exists() else None,
    )
    return [
        BuildResult(target=chain.target, status="error", stopped_at=row.id, stages=(row,))
        for chain in plan.chains
    ]


def _runtimes(built: Built) -> dict[str, str]:
    names = (name for o in built.outcomes if o.report for name in o.report.runtimes)
    return {name.rpartition(" ")[0]: name.rpartition(" ")[2] for name in names}
