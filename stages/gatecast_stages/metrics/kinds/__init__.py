"""Kinds of output. Each recognises its outputs, and measures what their users would lose."""

from dataclasses import dataclass

from gatecast_stages.catalog import declared


@dataclass(frozen=True)
class OutputKind:
    """Declares a kind of output. A plugin's kinds are tried before the built-in ones."""

    name: str
    measure: str
    """Its `Measure` class, as `module:attribute`."""


BUILT_IN = tuple(
    OutputKind(name, f"{__name__}.{measure}")
    for name, measure in {
        # The more telling a kind's signs are, the earlier it is tried.
        "boxes": "boxes:Boxes",
        "detection": "detection:Detection",
        "score": "score:Score",
        "sound": "sound:Sound",
        "landmarks": "landmarks:Landmarks",
        "picture": "picture:Picture",
        "classes": "classes:Classes",
        "labels": "labels:Labels",
        "gains": "maps:Gains",
        "map": "maps:Map",
        "embedding": "variation:Embedding",
        "regression": "variation:Regression",
        "unknown": "variation:Unknown",
    }.items()
)


def all_kinds() -> tuple[OutputKind, ...]:
    return (*declared(OutputKind), *BUILT_IN)
