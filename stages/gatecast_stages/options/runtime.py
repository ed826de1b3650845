"""What a runtime declares: one key under `gate.runtime`, and how that changes a measurement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator


def _version(value: object) -> object:
    # YAML reads 1.20 as the number 1.2, which is another version.
    if not isinstance(value, str) or not all(part.isalnum() for part in value.split(".")):
        raise ValueError('write a version in quotes, such as "1.20.1"')
    return value


Version = Annotated[str, BeforeValidator(_version)]


@dataclass(frozen=True)
class Setup:
    """How the models of one format are measured. It starts as the format's own way."""

    runner: str
    toolchain: str
    preload: tuple[str, ...] = ()
    packages: tuple[str, ...] | None = None
    """If given, the toolchain has no lock, and holds these beside a worker's own few needs."""
    location: str | None = None
    """Names the other machine that does the timing. Only models at one location have a ratio.
    Models there stay loaded between rounds, and their timing waits for all of this user's other
    gatecast work."""
    fingerprint: Callable[[], str] | None = None
    """Says what else the timings depend on. It is called before each gate, whose timings are stored
    under its answer. Without it, another machine's are never kept."""
    steady: bool = False
    """Whether one answer of `fingerprint` holds for a whole run. A device may be swapped."""

    def installing(
        self, package: str, version: str | None, *more: str, numpy_2_since: tuple[int, ...] = ()
    ) -> Self:
        """Swaps the toolchain for these packages. Older versions were built against numpy 1."""
        name = package.partition("[")[0]
        if not version:
            return replace(self, toolchain=name, packages=(package, *more))
        numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdigit())
        old = ("numpy<2",) if numbers < numpy_2_since else ()
        pin = f"{package}=={version}{'.*' if version.count('.') < 2 else ''}"
        return replace(self, toolchain=f"{name}-{version}", packages=(pin, *more, *old))


@dataclass(frozen=True, eq=False)
class Runtime:
    """A key under `gate.runtime`. The runner finds its value in `settings.options`."""

    name: str
    formats: tuple[str, ...]
    value: Any
    """The type of its value. Each `Path` in that is a file, relative to the config. A change to
    that file measures again."""
    description: str
    apply: Callable[[Setup, Any], Setup] = lambda setup, _: setup
    """From the setup so far and the value to a new setup. It runs in the orchestrator."""
    default: Any = None
    """The value at which the key changes nothing."""
    beside: tuple[str, ...] = ()
    """The other keys for its formats that may be given with it."""
    public: bool = False
    """Whether a reproducer may quote its value."""
    max_quantized_ratio: float | None = None
    """The most latency that a quantized model may have there, over the float one's. It tightens
    the gate's default, and the config's `max_ratio` replaces it."""
