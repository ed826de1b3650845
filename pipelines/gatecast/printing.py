"""Prints a plan or a result."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gatecast.planning.plan import Plan
from gatecast.planning.steps import Step
from gatecast.result import Result, StageResult
from gatecast.summary import (
    COLUMNS,
    Row,
    cells,
    comparison_remarks,
    costs_table,
    evidence_tables,
    remarks,
)

_COLOURS = {"pass": "green", "repaired": "cyan", "inconclusive": "yellow"}
_UNLIMITED_WIDTH = 200


def print_result(result: Result, stderr: bool = False) -> None:
    console = _console(stderr)
    for build in result.builds:
        console.print(f"\n{result.name} to {build.target}: {build.status}", style="bold")
        console.print(_stages([*build.stages, *build.comparisons]))
        console.print("\n".join(remarks(build)), soft_wrap=True)
        if build.stopped_at:
            _print_tables(console, evidence_tables(build.decisive))
    if result.report:
        console.print(f"\nReport: {result.report}", soft_wrap=True)


def print_comparison(stage: StageResult, stderr: bool = False) -> None:
    console = _console(stderr)
    console.print(_stages([stage]))
    _print_tables(console, [costs_table(stage)] if stage.checks else [])
    if lines := comparison_remarks(stage):
        console.print("\n".join(["", *lines]), soft_wrap=True)
    _print_tables(console, evidence_tables(stage))


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _stages(stages: list[StageResult]) -> Table:
    table = _table(*COLUMNS)
    for stage in stages:
        *plain, verdict = cells(stage)
        table.add_row(*plain, Text(verdict, _COLOURS.get(stage.verdict, "red")))
    return table


def _print_tables(console: Console, tables: list[list[Row]]) -> None:
    for headings, *rows in tables:
        table = _table(*headings)
        for row in rows:
            table.add_row(*map(Text, row))
        console.print("", table)


def print_plan(plan: Plan) -> None:
    config = plan.project.config
    print(f"{config.name}: {config.model} ({plan.load.stage.gives})")
    for chain in plan.chains:
        print(f"  {chain.target}: {' -> '.join(map(_step, chain.steps))}")


def _step(step: Step) -> str:
    converts = step.stage.gives not in (None, step.stage.takes)
    detail = f"to {step.stage.gives} via {step.stage.via}" if converts else step.mode
    return f"{step.id} ({detail})" if detail else step.id
