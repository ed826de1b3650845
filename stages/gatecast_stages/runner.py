"""One model, loaded in one runtime. Timing, calibration and verification all go through this."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from gatecast_stages.messages.measurements import (
    Execution,
    Generation,
    Layer,
    Loaded,
    Pace,
    RuntimeSettings,
)
from gatecast_stages.meters import timed

Array = NDArray[Any]


class Runner(ABC):
    """Inputs and outputs are in the order of the model's signature."""

    calls_at_once: int | None = None
    """How many samples are under way together, where that is not a matter of cores."""

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        self.path = path
        self.settings = settings

    @property
    @abstractmethod
    def runtime(self) -> str:
        """The runtime's name and version."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def resume(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs on from the state that the last call left inside the model, if `run` resets it."""
        return self.run(inputs)

    def restarted(self) -> Self:
        """Loads the model again, so that any state inside it is the first one."""
        return type(self)(self.path, self.settings)

    def execution(self) -> Execution:
        """What the runtime really executes, after its own rewrites."""
        return Execution()

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        """The time of each layer, in order. Empty where the runtime cannot tell."""
        return []

    def tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """The value of each activation as real numbers, by its name in the model's `Graph`."""
        return {}

    def for_another_thread(self) -> Self:
        """A runner that may run at the same time as this one."""
        return self

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        """The seconds that each of several calls takes."""
        return [timed(lambda: self.run(inputs)) for _ in range(calls)]

    def pace(self) -> Pace | None:
        """For a model that generates: how the calls that were timed since last asked went."""
        return None

    def generations(self, samples: Sequence[Sequence[Array]]) -> list[Generation]:
        """What a model that generates makes of these samples, or with none of some usual ones."""
        return []

    def cold_start(self, load_seconds: float, inputs: Sequence[Array]) -> Loaded:
        """Make the first call. A runner that times another machine reports that one's figures."""
        first = self.time(inputs, 1)[0]
        return Loaded(runtime=self.runtime, seconds=load_seconds + first, call_seconds=first)


def repeats(at_most: int, seconds: float) -> Iterator[int]:
    """Counts runs of something that is being profiled: two, and more while there is time."""
    deadline = time.perf_counter() + seconds
    for count in range(at_most):
        if count >= 2 and time.perf_counter() > deadline:
            return
        yield count


def fastest(call: Callable[[], object]) -> float:
    """The seconds of the best of a few calls."""
    seconds = []
    for _ in repeats(at_most=8, seconds=0.02):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
