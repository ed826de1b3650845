"""Starts from the float model, and finds the most work that can be integer within a budget.

Where noise comes from many places, leaving any one in float shows next to no gain. Each part's own
noise does show when it is the only integer one, and the parts' noises add up.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from gatecast_stages.quantization.recovery.suspects import Block, Runs, joined

_FIRST_PARTS = 4
_MAX_ESTIMATES = 28
_WORTH_SPLITTING = 0.04
"""A part with less than this share of the work stays in float as a whole."""


@dataclass(frozen=True)
class _Part:
    blocks: range
    loss: float
    work: float


class BuildUp:
    def __init__(self, blocks: Sequence[Block], loss_of: Callable[[Runs], float]) -> None:
        """`loss_of` estimates the loss of a model in which these runs of ops stay float."""
        self._blocks, self._loss_of = blocks, loss_of
        self._parts: list[_Part] = []

    def explore(self, budget: float, has_time: Callable[[], bool]) -> None:
        """Measures a few large parts, and then halves those that do not fit in the budget."""
        count = len(self._blocks)
        size, least = -(-count // _FIRST_PARTS), _WORTH_SPLITTING * self._work(range(count))
        waiting = [range(count)[start : start + size] for start in range(0, count, size)]
        for _ in range(_MAX_ESTIMATES):
            if not waiting:
                taken = self._taken(budget)
                left = (p for p in self._parts if p not in taken and len(p.blocks) > 1)
                largest = max(left, key=lambda part: part.work, default=None)
                if not largest or largest.work < least:
                    break
                self._parts.remove(largest)
                half = len(largest.blocks) // 2
                waiting = [largest.blocks[:half], largest.blocks[half:]]
            if not has_time():
                break
            blocks = waiting.pop()
            loss = self._loss_of(self._all_but(blocks))
            self._parts.append(_Part(blocks, loss, self._work(blocks)))

    def float_ops(self, budget: float) -> Runs:
        """The ops that have to stay in float for this budget."""
        return self._all_but(number for part in self._taken(budget) for number in part.blocks)

    def _taken(self, budget: float) -> list[_Part]:
        taken = []
        for part in sorted(self._parts, key=lambda part: part.loss / part.work):
            if part.loss <= budget:
                taken.append(part)
                budget -= part.loss
        return taken

    def _all_but(self, numbers: Iterable[int]) -> Runs:
        integer = set(numbers)
        return joined(*(b.ops for n, b in enumerate(self._blocks) if n not in integer))

    def _work(self, numbers: range) -> float:
        return sum(self._blocks[number].work for number in numbers)
