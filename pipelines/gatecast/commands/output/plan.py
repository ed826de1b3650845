"""Prints a plan."""

from gatecast.planning.plan import Plan
from gatecast.steps import Step
from gatecast.workers.toolchains import Toolchain


def print_plan(plan: Plan, toolchains: list[Toolchain]) -> None:
    config = plan.project.config
    print(f"{config.name}: {config.model} ({plan.load.stage.gives})")
    for chain in plan.chains:
        name = f"{chain.target}, as {chain.entrant}" if chain.entrant else chain.target
        print(f"  {name}: {' -> '.join(map(_step, chain.steps))}")
    names = (t.name if t.installed else f"{t.name} (to be installed)" for t in toolchains)
    print(f"Toolchains: {', '.join(names)}")


def _step(step: Step) -> str:
    stage = step.stage
    detail = f"to {stage.gives} via {stage.via}" if stage.changes_format else step.mode
    return f"{step.id} ({detail})" if detail else step.id
