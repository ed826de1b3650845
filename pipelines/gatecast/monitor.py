"""How a run shows itself. The terminal and Prefect each supply one of these."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Monitor:
    """Shows nothing."""

    def perform(self, name: str, work: Callable[[], T]) -> T:
        """Do one stage or one gate."""
        return work()

    def progress(self, done: int, total: int | None) -> None:
        """Samples done in the work at hand, or with no total, the models that a search has made."""

    def note(self, text: str) -> None:
        """A line that is worth keeping, such as an install or a repair."""
