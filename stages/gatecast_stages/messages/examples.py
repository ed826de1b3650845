"""The samples that a report shows. They hold the user's data, so only the report may keep them."""

from pathlib import Path

from gatecast_stages.frozen import Frozen


class Legend(Frozen):
    """What the config and the source say that a model's numbers stand for."""

    class_names: tuple[str, ...] = ()
    alphabet: tuple[str, ...] = ()
    tokenizer: Path | None = None
    """Its folder."""
    box_order: str | None = None


class Box(Frozen):
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, as fractions of the picture."""
    label: str = ""


class Panel(Frozen):
    """One thing to look at. Any of its parts may be left out."""

    picture: str | None = None
    """A data URI, as `drawing.pictured` makes it."""
    size: tuple[int, int] = (1, 1)
    """The picture's width and height."""
    boxes: tuple[Box, ...] = ()
    points: tuple[tuple[float, float], ...] = ()
    """From the left and from the top, as fractions of the picture."""
    chances: tuple[tuple[str, float], ...] = ()
    """Names, each with a probability."""
    curve: tuple[float, ...] = ()
    """Both models' curves are drawn in one chart."""
    text: str = ""


class Shown(Frozen):
    """What the two models gave in one output, or in several that are judged together."""

    name: str
    panels: tuple[Panel, ...]
    """The source's, the new model's, and perhaps one of their difference."""


class Example(Frozen):
    name: str
    change: str = ""
    given: Panel | None = None
    """The input, where a person can make something of it."""
    outputs: tuple[Shown, ...]


class Examples(Frozen):
    caption: str
    """How they were picked, or why there are none."""
    overviews: tuple[Shown, ...] = ()
    """Of all the samples at once."""
    samples: tuple[Example, ...] = ()
