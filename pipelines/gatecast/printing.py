"""Prints a plan or a result."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gatecast.planning.plan import Plan
from gatecast.planning.steps import Step
from gatecast.result import Result
from gatecast.summary import COLUMNS, cells, remarks

_COLOURS = {"pass": "green", "repaired": "cyan", "inconclusive": "yellow"}
_UNLIMITED_WIDTH = 200


def print_result(result: Result, stderr: bool = False) -> None:
    console = Console(stderr=stderr, highlight=False, markup=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    for build in result.builds:
        table = Table(*COLUMNS, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for stage in build.stages:
            *plain, verdict = cells(stage)
            table.add_row(*plain, Text(verdict, _COLOURS.get(stage.verdict, "red")))
        console.print(f"\n{result.name} to {build.target}: {build.status}", style="bold")
        console.print(table)
        console.print("\n".join(remarks(build)), soft_wrap=True)


def print_plan(plan: Plan) -> None:
    config = plan.project.config
    print(f"{config.name}: {config.model} ({plan.load.stage.gives})")
    for chain in plan.chains:
        print(f"  {chain.target}: {' -> '.join(map(_step, chain.steps))}")


def _step(step: Step) -> str:
    converts = step.stage.gives not in (None, step.stage.takes)
    detail = f"to {step.stage.gives} via {step.stage.via}" if converts else step.mode
    return f"{step.id} ({detail})" if detail else step.id
