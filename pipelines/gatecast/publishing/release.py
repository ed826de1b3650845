"""Publishes a build that has passed its gates, unless it is worse than the published one."""

from collections.abc import Callable
from pathlib import Path

from gatecast.engine.build import Built
from gatecast.engine.source import LoadedSource
from gatecast.publishing.manifest import manifest_of
from gatecast.publishing.regression import Review
from gatecast.publishing.versions import DamagedError, Versions
from gatecast.result import BuildResult
from gatecast.storage.volume import Volume
from gatecast.workers.workspace import Workspace
from gatecast_stages.options.package import PackageOptions


def published_winner(output: Volume, name: str, target: str) -> str | None:
    """Names the entrant of `best` that is published now."""
    versions = Versions(output, f"{name}/{target}")
    return (versions.manifest(versions.at("latest")) or {}).get("winner")


def release(
    built: Built, source: LoadedSource, workspace: Workspace, output: Volume, nightly: bool
) -> BuildResult:
    config, model = source.plan.project.config, built.model
    versions = Versions(output, f"{config.name}/{built.result.target}")
    manifest = manifest_of(built, source, workspace)
    mode = config.regression.mode or ("enforce" if nightly else "warn")
    settings = config.regression.model_copy(update={"mode": mode})
    result = Review(workspace, source.feeds, built, manifest, settings).against(versions)
    if result.status != "passed":
        return result.model_copy(update={"candidate": model.path})
    pack: Callable[[Path], Path] = Path
    if isinstance(options := built.outcomes[-1].step.options, PackageOptions):
        from gatecast.publishing.package import Package

        package = Package(built, source, manifest, options, workspace.scratch)
        manifest, pack = package.described, package.write
        result = result.with_warnings(*package.warnings)
    try:
        if not workspace.store.holds(model.digest):
            raise DamagedError(f"{model.path} has changed since it was measured")
        version = versions.publish(model.path.parent, manifest, config.keep, pack)
    except DamagedError as error:
        workspace.store.discard(model.digest)
        raise DamagedError(f"{error}. Run again, which makes it anew") from None
    if isinstance(options, PackageOptions) and version != manifest["version"]:
        *earlier, packaging = result.stages  # Its files are those of the version that stays.
        rows = (*earlier, packaging.model_copy(update={"cached": True}))
        result = result.model_copy(update={"stages": rows})
    place = f"{versions.folder}/latest"
    if (latest := versions.at("latest")) != version:
        place = versions.place(version)
        warning = f"`latest` stays at {latest}, which a run that began later has published"
        result = result.with_warnings(warning)
    local = output.path(f"{place}/{model.path.name}")
    remote = output.address(f"{versions.place(version)}/{model.path.name}")
    places = {"artifact": local or model.path, "url": None if local else remote}
    return result.model_copy(update={"version": version, **places})
