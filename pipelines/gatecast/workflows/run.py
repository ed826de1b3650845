"""One run of one config. The command line, Prefect and Python callers all come through here."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gatecast.engine.build import Built, build
from gatecast.engine.chain import Stepper, log_of
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.publishing.manifest import manifest_of
from gatecast.publishing.regression import Review
from gatecast.publishing.versions import DamagedError, Versions
from gatecast.result import BuildResult, Machine, Result, StageResult, worst
from gatecast.storage.addresses import volume_at
from gatecast.storage.volume import Volume
from gatecast.system import machine
from gatecast.system.errors import storage_error
from gatecast.system.home import home
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import GatecastError, InputError, check_utf8
from gatecast_stages.options.package import PackageOptions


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
    with open_workspace(plan, monitor, cache) as workspace, ThreadPoolExecutor(1) as meanwhile:
        workspace.while_importing = partial(meanwhile.submit, _prepare_report)
        workspace.reuse_timings &= not nightly
        run = _Run(workspace, output, nightly)
        run.build_all(plan, refresh or nightly)
        for _ in range(config.retries if nightly else 0):
            if again := tuple(c for c in plan.chains if _may_pass_later(run.builds[c.target])):
                for chain in again:
                    monitor.note(f"{run.builds[chain.target].message}. Trying again")
                time.sleep(config.retry_delay)
                run.build_all(replace(plan, chains=again), refresh=True)
        meanwhile.submit(workspace.workers.close)
        result = Result(
            name=config.name,
            status=worst(build.status for build in run.builds.values()),
            machine=Machine(cpu=machine.cpu(), runtimes=run.runtimes),
            builds=tuple(run.builds.values()),
        )
        return _recorded(result, plan, run).model_copy(update={"times": workspace.ledger.times()})


@dataclass
class _Run:
    workspace: Workspace
    output: Volume
    nightly: bool
    builds: dict[str, BuildResult] = field(default_factory=dict)
    runtimes: dict[str, str] = field(default_factory=dict)

    def build_all(self, plan: Plan, refresh: bool) -> None:
        try:
            stepper = Stepper(plan, self.workspace, refresh)
        except (GatecastError, OSError) as error:
            for chain in plan.chains:
                nothing = BuildResult(target=chain.target, status="error")
                log = log_of(self.workspace, plan.load)
                self.builds[chain.target] = _broken(nothing, plan.load.id, error, home(), log)
            return
        for chain in plan.chains:
            built = build(stepper, chain)
            self.runtimes |= _runtimes(built)
            result = built.result
            if result.status == "passed":
                try:
                    result = self._release(plan, built, stepper)
                except (GatecastError, OSError) as error:
                    result = _broken(result, "publish", error, self.output.address(""))
            self.builds[chain.target] = result

    def _release(self, plan: Plan, built: Built, stepper: Stepper) -> BuildResult:
        config, model = plan.project.config, built.model
        versions = Versions(self.output, f"{config.name}/{built.result.target}")
        host = Machine(cpu=machine.cpu(), runtimes=_runtimes(built))
        manifest = manifest_of(plan, built, stepper, self.workspace, host)
        mode = config.regression.mode or ("enforce" if self.nightly else "warn")
        settings = config.regression.model_copy(update={"mode": mode})
        result = Review(self.workspace, stepper.feeds, built, manifest, settings).against(versions)
        if result.status != "passed":
            return result.model_copy(update={"candidate": model.path})
        pack: Callable[[Path], Path] = Path
        if isinstance(options := built.outcomes[-1].step.options, PackageOptions):
            from gatecast.publishing.package import Package

            package = Package(built, stepper, manifest, options)
            manifest, pack = package.described, package.write
            result = result.model_copy(update={"warnings": (*result.warnings, *package.warnings)})
        try:
            if not self.workspace.store.holds(model.digest):
                raise DamagedError(f"{model.path} has changed since it was measured")
            version = versions.publish(model.path.parent, manifest, config.keep, pack)
        except DamagedError as error:
            self.workspace.store.discard(model.digest)
            raise DamagedError(f"{error}. Run again, which makes it anew") from None
        if isinstance(options, PackageOptions) and version != manifest["version"]:
            *earlier, packaging = result.stages  # Its files are those of the version that stays.
            rows = (*earlier, packaging.model_copy(update={"cached": True}))
            result = result.model_copy(update={"stages": rows})
        place = f"{versions.folder}/latest"
        if (latest := versions.at("latest")) != version:
            place = versions.place(version)
            warning = f"`latest` stays at {latest}, which a run that began later has published"
            result = result.model_copy(update={"warnings": (*result.warnings, warning)})
        local = self.output.path(f"{place}/{model.path.name}")
        remote = self.output.address(f"{versions.place(version)}/{model.path.name}")
        places = {"artifact": local or model.path, "url": None if local else remote}
        return result.model_copy(update={"version": version, **places})


def _prepare_report() -> None:
    """An error here is met again by `_recorded`."""
    from gatecast.reporting.pages import compile_templates

    compile_templates()


def _recorded(result: Result, plan: Plan, run: _Run) -> Result:
    """With its report. A model that is published stays a success if these cannot be written."""
    from gatecast.reporting import history
    from gatecast.reporting.pages import write_index, write_pages

    workspace = run.workspace
    entry = history.Entry.of(result, workspace.id, workspace.started, run.nightly)
    page = "report"
    try:
        report, address = write_pages(result, plan, entry, run.output, workspace.logs)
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
    """For an error before the chain or after it. `place` is where it was writing."""
    row = StageResult(
        id=id,
        verdict="error",
        cause=str(error if isinstance(error, GatecastError) else storage_error(error, place)),
        bad_input=isinstance(error, InputError),
        log=log if log and log.exists() else None,
    )
    update = {"status": "error", "stopped_at": id, "stages": (*build.stages, row)}
    return build.model_copy(update=update)


def _runtimes(built: Built) -> dict[str, str]:
    names = (name for o in built.outcomes if o.report for name in o.report.runtimes)
    return {name.rpartition(" ")[0]: name.rpartition(" ")[2] for name in names}
