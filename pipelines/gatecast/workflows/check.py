"""The part of `gatecast check` that has to look at the model."""

from dataclasses import replace

from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.planning.scaling import rests_on_scaling
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.stage import Source


def look_for_scaling(plan: Plan, monitor: Monitor) -> None:
    """Refuse a plan that a run would refuse for want of `data.image`.

    `check` installs nothing and runs no code of the model's, so only a plain graph is opened.
    """
    config, source = plan.project.config, plan.load.stage
    hubs = (s for s in declared(Source) if s.prefix and s.gives_traits)
    if config.architecture or any(s.name == source.via for s in hubs):
        return  # These nearly always bring their own.
    with open_workspace(plan, monitor) as workspace:
        is_graph = format_named(str(source.gives)).editor
        if is_graph and workspace.toolchain(source.toolchain).installed:
            loaded = load_source(replace(plan, chains=()), workspace)
            loaded.feeds.require_scaling(rests_on_scaling(plan, loaded.model.quantized))
        elif rests_on_scaling(plan):
            monitor.note(
                "The model was not opened. If it takes float pictures, a run will stop and ask "
                "how they are scaled. Say so with --image NAME, or with `image: NAME` under `data`"
            )
