"""Writes a run's report, and brings the index up to date.

Each model keeps its own recent runs and its card beside its reports. The index is only those
cards in a row, so that it costs little with many models and needs no machine's history.
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup
from pydantic import ValidationError
from rich.filesize import decimal

from gatecast.planning.plan import Plan
from gatecast.reporting import charts, figures, summary
from gatecast.reporting.history import Entry
from gatecast.result import EXIT_STATUS, Result
from gatecast.storage.active_runs import RUN_ID
from gatecast.storage.volume import Volume
from gatecast.system import atomic
from gatecast.system.home import home
from gatecast_stages.messages.examples import Examples

KEPT_REPORTS = 30
RECENT = "recent.jsonl"
CARD = "card.txt"
"""The model's last status on one line, and then its part of the index."""
INDEX = "index.html"
_SIGNATURE = b'<meta name="generator" content="gatecast">'

ByTarget = Mapping[str, Examples | None]


def write_pages(
    result: Result, plan: Plan, entry: Entry, examples: ByTarget, output: Volume, spare: Path
) -> tuple[Path, str]:
    """Writes the report and the card. Gives the report's local path, and its address."""
    folder = f"{result.name}/reports"
    name, page = f"{folder}/{entry.id}.html", render_report(result, plan, entry, examples)
    with output.locked(folder):
        output.write(name, page)
        entries = [*_recent(output, folder), entry][-KEPT_REPORTS:]
        output.write(f"{folder}/{RECENT}", "".join(f"{e.model_dump_json()}\n" for e in entries))
        card = _render("card.html", entries=entries, trends=figures.trends(entries))
        output.write(f"{folder}/{CARD}", f"{entry.status}\n{card}")
        reports = [file for file in output.names(folder) if re.fullmatch(rf"{RUN_ID}\.html", file)]
        for old in reports[:-KEPT_REPORTS]:
            output.remove(f"{folder}/{old}")
    if not (path := output.path(name)):
        atomic.write_text(path := spare / "report.html", page)
    return path, output.address(name)


def write_index(output: Volume) -> None:
    with output.locked(""):
        if (old := output.read(INDEX)) and _SIGNATURE not in old:
            raise FileExistsError(f"{output.address(INDEX)} is not gatecast's. Move it away")
        output.write(INDEX, _index(output))


def render_report(result: Result, plan: Plan, entry: Entry, examples: ByTarget) -> str:
    shown = {b.target: b.candidates[0].target for b in result.builds if b.candidates}
    steps = {c.target: c.steps for c in plan.chains if shown.get(c.target, c.entrant) == c.entrant}
    return _render("report.html", result=result, entry=entry, steps=steps, examples=examples)


def _recent(output: Volume, folder: str) -> list[Entry]:
    entries = []
    for line in (output.read(f"{folder}/{RECENT}") or b"").splitlines():
        with suppress(ValidationError):
            entries.append(Entry.model_validate_json(line))
    return entries


def _card(output: Volume, name: str) -> bytes | None:
    with suppress(PermissionError):  # Such as lost+found, where the output is a disk of its own.
        return output.read(f"{name}/reports/{CARD}")
    return None


def _index(output: Volume) -> str:
    texts = (_card(output, name) for name in output.names(""))
    cards = [text.decode(errors="replace").partition("\n") for text in texts if text]
    worst_first = [
        (s, Markup(card)) for s in EXIT_STATUS for status, _, card in cards if status == s
    ]
    return _render("index.html", cards=worst_first, counts=Counter(s for s, _ in worst_first))


def _render(template: str, **values: object) -> str:
    return _environment(home()).get_template(template).render(**values)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    compiled = folder / "templates"  # Compiling them would be a tenth of a cached run.
    compiled.mkdir(parents=True, exist_ok=True)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(compiled)),
    )
    environment.globals |= {"charts": charts, "figures": figures, "summary": summary}
    environment.filters |= {"size": decimal}
    return environment
