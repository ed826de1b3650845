"""One model, loaded in one runtime. Timing, calibration and verification all go through this."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from gatecast_stages.measurements import Execution, RuntimeSettings

Array = NDArray[Any]


class Runner(ABC):
    """Inputs and outputs are in the order of the model's signature."""

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        self.path = path
        self.settings = settings

    @property
    @abstractmethod
    def runtime(self) -> str:
        """The runtime's name and version."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def execution(self) -> Execution:
        """What the runtime really executes, after its own rewrites."""
        return Execution()

    def for_another_thread(self) -> Self:
        """A runner that may run at the same time as this one."""
        return self

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        """The seconds that each of several calls takes."""
        seconds = []
        for _ in range(calls):
            start = time.perf_counter()
            self.run(inputs)
            seconds.append(time.perf_counter() - start)
        return seconds
