"""What a measuring worker is told, and what it reports."""

from pydantic import Field

from gatecast_stages.frozen import Frozen


class RuntimeSettings(Frozen):
    threads: int = 1


class Execution(Frozen):
    ops: dict[str, int] = Field(default_factory=dict)
    """The ops that run, by type."""
    delegate: str | None = None
    """The library of fast kernels that the runtime hands parts of the graph to."""
    partitions: int = 0
    outside: dict[str, int] = Field(default_factory=dict)
    """The ops that the delegate refused, by type."""


class Loaded(Frozen):
    runtime: str
    seconds: float
