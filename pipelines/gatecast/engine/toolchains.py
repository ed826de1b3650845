"""Which toolchains a plan will use."""

from gatecast.measuring.placement import place
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.catalog import format_named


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


def toolchains_for(plan: Plan) -> list[Toolchain]:
    """In the order of first use: for loading, for the data, for each stage and for its gate."""
    workspace = open_workspace(plan, Monitor())
    names = [plan.load.stage.toolchain]
    if any(data and data.kind in ("text", "audio") for data in (plan.calibration, plan.evaluation)):
        from gatecast.engine.feeds import (
            processing_toolchain,  # Too slow an import for every `check`.
        )

        names.append(processing_toolchain(plan))
    found = [*map(workspace.toolchain, names)]
    for step in (step for chain in plan.chains for step in chain.steps):
        found.append(workspace.toolchain(step.stage.toolchain))
        for format in filter(None, (step.stage.takes, step.stage.gives)):
            found.append(workspace.toolchain(format_named(format).toolchain))
            found.append(place(workspace, format, step.gate.runtime).toolchain)
    return list(dict.fromkeys(found))
