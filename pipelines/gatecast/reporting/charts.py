"""Charts as inline SVG, drawn by pygal. They hold no script, and the page's CSS colours them."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

# pygal 3.1 adds an import hook, for its maps, that lacks `find_spec` and so breaks other tools.
sys.meta_path[:] = [hook for hook in sys.meta_path if type(hook).__module__ != "pygal"]

Tone = Literal["plain", "muted", "bad"]
TONES: tuple[Tone, ...] = ("plain", "muted", "bad")
WIDTH, WIDE = 520, 1080
ROW_HEIGHT = 26
LABEL_LENGTH = 30
_LETTER = 7.2
"""The width that pygal allows for one."""
_GAP = (None, None)


@dataclass(frozen=True)
class Row:
    label: str
    value: float
    text: str
    tone: Tone = "plain"
    interval: tuple[float, float] | None = None
    budget: float | None = None

    @property
    def extent(self) -> list[float]:
        marks = (self.value, *(self.interval or ()), self.budget)
        return [mark for mark in marks if mark is not None and math.isfinite(mark)]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    text: str
    tone: Tone = "plain"


def rows_chart(rows: Sequence[Row], bars: bool = True, width: int = WIDTH) -> Markup:
    """A bar for each row, from zero. With `bars` off, a dot."""
    placed = [(-number, row) for number, row in enumerate(rows) if math.isfinite(row.value)]
    low = min([0.0, *(mark for _, row in placed for mark in row.extent)])
    labels = [_shortened(row.label, LABEL_LENGTH * width // WIDTH) for row in rows]
    # The scale is as long as it takes for each row's text to end inside the chart.
    plot = width - 30 - _LETTER * max(map(len, labels))
    lengths = (
        (max(*row.extent, 0) - low) / max(0.3, 1 - (_LETTER * len(row.text) + 10) / plot)
        for _, row in placed
    )
    chart = _chart(
        height=ROW_HEIGHT * len(rows) + 44,
        width=width,
        xrange=(low, low + (max(lengths, default=0) or 1)),
        range=(0.4 - len(rows), 0.6),
        y_labels=[{"label": label, "value": -n} for n, label in enumerate(labels)],
    )
    for tone in TONES:
        ours = [(y, row) for y, row in placed if row.tone == tone]
        if bars:
            _lines(chart, [((0, y), (row.value, y)) for y, row in ours])
        else:
            chart.add("", [(row.value, y) for y, row in ours], stroke=False, dots_size=5)
    spans = [(y, r.interval) for y, r in placed if r.interval and math.isfinite(sum(r.interval))]
    _lines(chart, [((start, y), (end, y)) for y, (start, end) in spans])
    budgets = [(y, row.budget) for y, row in placed if row.budget is not None]
    _lines(chart, [((x, y - 0.42), (x, y + 0.42)) for y, x in budgets])
    texts = [{"value": (max(*row.extent, 0), y), "label": row.text} for y, row in placed]
    chart.add("", texts, stroke=False, dots_size=0)
    return _svg(chart, "rows bars" if bars else "rows")


def scatter_chart(points: Sequence[Point], x_title: str, y_title: str) -> Markup:
    """Takes the page's whole width, and leaves room on the right for the dots' labels."""
    (left, right), (low, high) = _padded([p.x for p in points]), _padded([p.y for p in points])
    right += 0.3 * (right - left)
    chart = _chart(
        height=280,
        width=WIDE,
        x_title=x_title,
        y_title=y_title,
        xrange=(left, right),
        range=(low, high),
    )
    letter, line = _LETTER * (right - left) / (WIDE - 80), (high - low) / 15
    _dots(chart, _labelled_apart(points, letter, line), 5)
    return _svg(chart, "scatter")


def _labelled_apart(points: Sequence[Point], letter: float, line: float) -> list[Point]:
    """Where a label would run into a dot on its right, that dot takes both, from left to right."""
    done: list[Point] = []
    for point in sorted(points, key=lambda point: point.x):
        for place, other in reversed(list(enumerate(done))):
            reaches = other.x + letter * (len(other.text) + 2) > point.x
            if other.text and reaches and abs(other.y - point.y) < line:
                point = replace(point, text=f"{other.text}; {point.text}")
                done[place] = replace(other, text="")
        done.append(point)
    return done


def trend_chart(points: Sequence[Point]) -> Markup:
    chart = _chart(
        height=84,
        width=380,
        max_scale=3,
        show_x_labels=False,
        print_labels=False,
        xrange=(points[0].x - 0.3, points[-1].x + 0.3),
        range=(0, 1.2 * max(point.y for point in points)),
    )
    _dots(chart, points, 3.5)
    chart.add("", [(point.x, point.y) for point in points], show_dots=False)
    return _svg(chart, "trend")


def curves_chart(curves: Sequence[Sequence[float]], width: int = WIDTH) -> Markup:
    """Draws rows of values over each other, with the last on top."""
    curves = [[value if math.isfinite(value) else 0 for value in curve] for curve in curves]
    values = [value for curve in curves for value in curve] or [0.0]
    chart = _chart(
        height=150,
        width=width,
        max_scale=4,
        show_x_labels=False,
        print_labels=False,
        range=_padded(values, 0.05),
    )
    for curve in curves:
        chart.add("", list(enumerate(curve)), show_dots=False)
    return _svg(chart, "curves")


def _chart(**options: Any) -> Any:
    defaults = {
        "width": WIDTH,
        "margin": 8,
        "css": [],
        "js": [],
        "style": Style(
            label_font_size=12, major_label_font_size=12, title_font_size=12, value_font_size=0
        ),
        "show_legend": False,
        "show_x_guides": True,
        "print_labels": True,
        "allow_interruptions": True,
        "truncate_label": -1,
        "min_scale": 2,
        "max_scale": 7,
        "value_formatter": "{:g}".format,
        "x_value_formatter": "{:g}".format,
    }
    return pygal.XY(**defaults | options)


def _lines(chart: Any, segments: Sequence[tuple[tuple[float, float], ...]]) -> None:
    chart.add("", [point for segment in segments for point in (*segment, _GAP)], show_dots=False)


def _dots(chart: Any, points: Sequence[Point], size: float) -> None:
    for tone in TONES:
        dots = [
            {"value": (p.x, p.y), "label": _shortened(p.text, 110)}
            for p in points
            if p.tone == tone
        ]
        chart.add("", dots, stroke=False, dots_size=size)


def _padded(values: Sequence[float], room: float = 0.15) -> tuple[float, float]:
    span = max(values) - min(values) or 0.1 * abs(values[0]) or 1
    return min(values) - room * span, max(values) + room * span


def _shortened(text: str, length: int) -> str:
    """Cuts off the start of a long text, since layers differ in the ends of their names."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _svg(chart: Any, classes: str) -> Markup:
    """Renders a chart without pygal's own tooltips. A dot's label becomes the browser's."""
    root = chart.render_tree()
    for parent in list(root.iter()):
        for child in list(parent):
            kind = child.get("class", "")
            if child.tag == "desc" and kind == "label":
                child.tag = "title"
            elif child.tag in ("defs", "desc", "title", "rect") or "tooltip-overlay" in kind:
                parent.remove(child)
    root.attrib.pop("id", None)
    root.set("class", f"chart {classes}")
    return Markup(etree.tostring(root, encoding="unicode"))
