"""Which toolchains a plan will use."""

from gatecast.gate.placement import place
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.toolchains import Toolchain
from gatecast.workspace import open_workspace
from gatecast_stages.catalog import format_named


def toolchains_for(plan: Plan) -> list[Toolchain]:
    """In the order of first use: for loading, for the data, for each stage and for its gate."""
    workspace = open_workspace(plan, Monitor())
    names = [plan.load.stage.toolchain]
    if any(data and data.kind in ("text", "audio") for data in (plan.calibration, plan.evaluation)):
        from gatecast.feeds import processing_toolchain  # Too slow an import for every `check`.

        names.append(processing_toolchain(plan))
    found = [*map(workspace.toolchain, names)]
    for step in (step for chain in plan.chains for step in chain.steps):
        found.append(workspace.toolchain(step.stage.toolchain))
        for format in filter(None, (step.stage.takes, step.stage.gives)):
            found.append(workspace.toolchain(format_named(format).toolchain))
            found.append(place(workspace, format, step.gate.runtime).toolchain)
    return list(dict.fromkeys(found))
