"""One run of one config. The command line, Prefect and Python callers all come through here."""

import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from gatecast.engine.build import Built, build
from gatecast.engine.chain import ChainRunner
from gatecast.engine.contest import build_best
from gatecast.engine.examples import examples_of
from gatecast.engine.source import LoadedSource, load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.publishing.naming import claimed_name
from gatecast.publishing.release import published_winner, release
from gatecast.reporting import history
from gatecast.reporting.pages import write_index, write_pages
from gatecast.result import EXIT_STATUS, BuildResult, Machine, Result, StageResult
from gatecast.steps import Chain
from gatecast.storage.addresses import volume_at
from gatecast.storage.volume import Volume
from gatecast.system.errors import storage_error
from gatecast.system.home import home
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import GatecastError, InputError, check_utf8
from gatecast_stages.messages.measurements import Loaded


def run_plan(
    plan: Plan, out: Path | str, monitor: Monitor, cache: bool, refresh: bool, nightly: bool = False
) -> Result:
    config, output = plan.project.config, volume_at(out)
    check_utf8("the output folder", output.address(""))
    if folder := output.path(config.name):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, where the output needs a folder. Change --out")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"you may not write to {nearest}. Change --out")
    plan = _under_its_own_name(plan, output, monitor)
    config = plan.project.config
    with open_workspace(plan, monitor, cache, fresh_timings=nightly) as workspace:
        run = _Run(workspace, output, nightly)
        run.build_all(plan, refresh or nightly)
        for _ in range(config.retries if nightly else 0):
            if again := tuple(c for c in plan.chains if _may_pass_later(run.builds[c.target])):
                for target in dict.fromkeys(chain.target for chain in again):
                    monitor.note(f"{run.builds[target].message}. Trying again")
                time.sleep(config.retry_delay)
                run.build_all(replace(plan, chains=again), refresh=True)
        result = Result(
            name=config.name,
            status=min((b.status for b in run.builds.values()), key=list(EXIT_STATUS).index),
            machine=Machine.of(run.starts),
            builds=tuple(run.builds[target] for target in plan.targets),
        )
        return _recorded(result, plan, run).model_copy(update={"times": workspace.ledger.times()})


def _under_its_own_name(plan: Plan, output: Volume, monitor: Monitor) -> Plan:
    project = plan.project
    try:
        name = claimed_name(project, output)
    except OSError:
        return plan  # Publishing meets the same error, and reports it with the build.
    if name != (default := project.config.name):
        monitor.note(f'Another model is published as "{default}", so this one is "{name}"')
    config = project.config.model_copy(update={"name": name})
    return replace(plan, project=replace(project, config=config))


@dataclass
class _Run:
    workspace: Workspace
    output: Volume
    nightly: bool
    builds: dict[str, BuildResult] = field(default_factory=dict)
    starts: list[Loaded] = field(default_factory=list)
    models: dict[str, tuple[Built, LoadedSource]] = field(default_factory=dict)

    def build_all(self, plan: Plan, refresh: bool) -> None:
        for target in plan.targets:
            self.models.pop(target, None)
        for part in plan.parts:
            self._build_from_one_source(part, refresh)

    def _build_from_one_source(self, plan: Plan, refresh: bool) -> None:
        try:
            source = load_source(plan, self.workspace, refresh)
        except (GatecastError, OSError) as error:
            for chain in plan.chains:
                nothing = BuildResult(target=chain.target, status="error")
                log = self.workspace.log(plan.load.id)
                self.builds[chain.target] = _broken(nothing, plan.load.id, error, home(), log)
            return
        with ChainRunner(source, self.workspace) as runner:
            for target, chains in plan.targets.items():
                self.builds[target] = self._released(runner, target, chains)

    def _released(self, runner: ChainRunner, target: str, chains: list[Chain]) -> BuildResult:
        result, step = BuildResult(target=target, status="error"), "choose"
        try:
            if chains[0].entrant:
                name = runner.source.plan.project.config.name
                kept = published_winner(self.output, name, target) if self.nightly else None
                built = build_best(runner, chains, kept)
            else:
                built = build(runner, chains[0])
            self.starts += built.starts
            self.models[target] = built, runner.source
            result, step = built.result, "publish"
            if result.status != "passed":
                return result
            return release(built, runner.source, self.workspace, self.output, self.nightly)
        except (GatecastError, OSError) as error:
            return _broken(result, step, error, self.output.address(""))


def _recorded(result: Result, plan: Plan, run: _Run) -> Result:
    """Writes the report and the history. A published model stays a success if that fails."""
    workspace = run.workspace
    entry = history.Entry.of(result, workspace.id, workspace.started, run.nightly)
    page = "report"
    try:
        examples = {target: examples_of(*made, workspace) for target, made in run.models.items()}
        report, address = write_pages(result, plan, entry, examples, run.output, workspace.logs)
        result = result.model_copy(update={"report": report})
        entry = entry.model_copy(update={"report": address})
        page = "index"
        write_index(run.output)
    except Exception as error:  # No chart is worth the result of a build.
        workspace.monitor.note(f"warning: the {page} was not written: {error}")
    try:
        history.record(entry)
    except (history.HistoryError, OSError) as error:
        workspace.monitor.note(f"warning: the run was not recorded: {error}")
    return result


def _may_pass_later(build: BuildResult) -> bool:
    broke = build.status == "error" and not any(stage.bad_input for stage in build.stages)
    return broke or build.status == "inconclusive"


def _broken(
    build: BuildResult, id: str, error: Exception, place: Path | str, log: Path | None = None
) -> BuildResult:
    """Adds a row for an error before the chain or after it. `place` is where it was writing."""
    row = StageResult(
        id=id,
        verdict="error",
        cause=str(error if isinstance(error, GatecastError) else storage_error(error, place)),
        bad_input=isinstance(error, InputError),
        log=log if log and log.exists() else None,
    )
    update = {"status": "error", "stopped_at": id, "stages": (*build.stages, row)}
    return build.model_copy(update=update)
