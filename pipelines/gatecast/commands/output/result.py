"""Prints a result."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gatecast.reporting.summary import (
    COLUMNS,
    Row,
    comparison_remarks,
    costs_table,
    evidence_tables,
    next_step,
    paces,
    ranking,
    remarks,
    stage_table,
)
from gatecast.result import Result, StageResult

Command = Callable[[str | None], list[str]]
"""Spells the command that was run, for one target or for none."""

_COLOURS = {"pass": "green", "repaired": "cyan", "inconclusive": "yellow"}
_UNLIMITED_WIDTH = 200
_PLAIN = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"), ascii=True)


def print_result(result: Result, command: Command, stderr: bool = False) -> None:
    console = _console(stderr)
    if result.report:
        console.print(f"\nReport: {result.report}", soft_wrap=True)
    for build in result.builds:
        console.print(f"\n{result.name} to {build.target}: {build.status}", style="bold")
        if build.candidates:
            _print_tables(console, [ranking(build)])
            console.print(f"\nThe stages of {build.candidates[0].target}:")
        _print_stages(console, [*build.stages, *build.comparisons])
        if table := paces(build.stages):
            _print_tables(console, [table])
        if build.stopped_at:
            _print_tables(console, evidence_tables(build.decisive))
        console.print("\n".join(["", *remarks(build)]), soft_wrap=True)
        if build.next_step:
            step = next_step(build, command(None if build.next_step.target else build.target))
            console.print(step, style="bold", soft_wrap=True)


def print_comparison(stage: StageResult, stderr: bool = False) -> None:
    console = _console(stderr)
    _print_stages(console, [stage])
    _print_tables(console, [costs_table(stage)] if stage.checks else [])
    _print_tables(console, [table] if (table := paces([stage])) else [])
    if lines := comparison_remarks(stage):
        console.print("\n".join(["", *lines]), soft_wrap=True)
    _print_tables(console, evidence_tables(stage))


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console


def _table(console: Console, *headings: str) -> Table:
    rule = box.SIMPLE_HEAD if console.is_terminal else _PLAIN
    return Table(*headings, box=rule, show_edge=False, pad_edge=False)


def _print_stages(console: Console, stages: list[StageResult]) -> None:
    table, (rows, timed) = _table(console, *COLUMNS), stage_table(stages)
    for stage, (*plain, verdict) in zip(stages, rows, strict=True):
        table.add_row(*plain, Text(verdict, _COLOURS.get(stage.verdict, "red")))
    _show(console, table)
    if timed:
        console.print(timed, soft_wrap=True)


def _print_tables(console: Console, tables: list[list[Row]]) -> None:
    for headings, *rows in tables:
        table = _table(console, *headings)
        for row in rows:
            table.add_row(*map(Text, row))
        console.print()
        _show(console, table)


def _show(console: Console, table: Table) -> None:
    """Prints a table without the spaces with which Rich fills the last column."""
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
