"""Loads the model that a config names."""

from dataclasses import dataclass

from pydantic import JsonValue

from gatecast.engine.feeds import Feeds
from gatecast.engine.run_stage import Produced, Work, own_reads, run_stage, stored
from gatecast.engine.toolchains import imports_from, web_toolchains
from gatecast.planning.plan import Plan
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact, Traits
from gatecast_stages.catalog import format_named


@dataclass(frozen=True)
class LoadedSource:
    plan: Plan
    model: Artifact
    traits: Traits
    warnings: tuple[str, ...]
    feeds: Feeds
    cut: JsonValue = None
    """The outputs that would leave out its ops whose sizes depend on the data, if it has any."""


def load_source(plan: Plan, workspace: Workspace, refresh: bool = False) -> LoadedSource:
    """Loads the source, or finds it in the store. `refresh` looks for a newer hub revision."""
    work = Work(plan.load.with_options(refresh=refresh))

    def load() -> Produced:
        return stored(workspace, work) or run_stage(
            workspace, work, workspace.log(work.step.id), imports_from(plan, workspace)
        )

    produced = workspace.monitor.perform(work.step.id, load)
    with workspace.ledger.charging("install"):
        for toolchain in web_toolchains(plan):  # No worker's start would install it.
            toolchain.install(workspace.monitor.note)
    assert produced.model
    if format_named(produced.model.format).from_code:
        workspace.watch(map(str, own_reads(workspace.folder, produced.record)))
    product = produced.record.product
    model = produced.model.model_copy(
        update={"signature": product.signature or produced.model.signature}
    )
    traits = product.traits or Traits()
    feeds = Feeds(plan, workspace, model, traits)
    return LoadedSource(plan, model, traits, product.warnings, feeds, product.facts.get("cut"))
