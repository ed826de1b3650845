"""Predicts the time, the size and the loss of any choice of precisions for a model's blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from gatecast_stages.quantization.frontier import Option, frontier
from gatecast_stages.quantization.recovery.blocks import Block

INTEGER, FLOAT, DYNAMIC = range(3)
Choices = tuple[int, ...]
"""One of the three for each block."""

_LEAST_SHARE = 0.04
"""With fewer of its weights in integers, a model is the float one under another name."""
LARGEST_LOSS = 1000
"""It stands in for that of a model which does not run."""
_WORTH_SPLITTING_TIME, _WORTH_SPLITTING_LOSS = 0.03, 0.25


class Figures(NamedTuple):
    loss: float
    """1 is the accuracy budget. Infinite, as `ratio` is, for a model that does not run."""
    ratio: float
    """The latency against float."""
    size_bytes: int


@dataclass
class Forecast:
    blocks: Sequence[Block]
    times: dict[int, list[float]]
    """For each choice, each block's time against that of the whole float model."""
    size_bytes: int
    """With every block integer."""
    byte_cost: float
    """The time that one byte more counts for."""
    suspicion: Sequence[float]
    """How the loss is thought to be shared among blocks that were only measured together."""
    parts: dict[range, float]
    """The loss that each range of blocks gives while it alone is integer."""
    float16: bool = True
    """Whether the weights that stay float are stored so."""
    border_time: float = 0
    """Of converting one value, and of changing its layout."""
    dynamic_loss: float = 0
    """The share of a block's loss that remains where it finds its ranges at run time."""
    dynamic_blocks: set[int] = field(default_factory=set)

    def figures(self, choices: Choices) -> Figures:
        time = sum(self.times[choice][n] for n, choice in enumerate(choices))
        errors = map(self._error, self._errors(), choices)
        size = self.size_bytes + sum(map(self._added_bytes, self.blocks, choices))
        return Figures(sum(errors), time + self.border_time * self._converted(choices), size)

    def plans(self) -> Iterator[Choices]:
        """Gives the frontier, and the plans with one integer block, which may be all that fit."""
        count, errors = len(self.blocks), self._errors()
        options = [
            [Option(self._cost(n, choice), self._error(errors[n], choice)) for choice in own]
            for n in range(count)
            for own in [(INTEGER, FLOAT, DYNAMIC)[: 2 + (n in self.dynamic_blocks)]]
        ]

        def border(n: int, last: int, own: int) -> float:
            return self.border_time * self.blocks[n].inflow * _differ(last, own)

        found = [plan.choices for plan in frontier(options, border)]
        for n, own in enumerate(options):
            found += (alone(count, range(n, n + 1), choice) for choice in range(0, len(own), 2))
        least = _LEAST_SHARE * sum(block.weights for block in self.blocks)
        return (choices for choices in found if self._integer_weights(choices) > least)

    def most_at_stake(self) -> range | None:
        """Gives the part in which it would help most to know where the loss comes from."""

        def saving(part: range) -> float:
            return sum(max(self._cost(n, FLOAT) - self._cost(n, INTEGER), 0) for n in part)

        stakes = {
            part: saving(part) * min(loss, 1)
            for part, loss in self.parts.items()
            if part[1:] and loss > _WORTH_SPLITTING_LOSS and saving(part) > _WORTH_SPLITTING_TIME
        }
        return max(stakes, key=stakes.__getitem__, default=None)

    def halves(self, part: range) -> list[range]:
        """Cuts a part where its suspicion is halved. The half that is best measured comes first."""

        def suspicion(half: range) -> float:
            return sum(self.suspicion[half.start : half.stop])

        cut = min(range(1, len(part)), key=lambda n: abs(suspicion(part[:n]) - suspicion(part[n:])))
        return sorted((part[:cut], part[cut:]), key=lambda h: (not self.has_layer(h), suspicion(h)))

    def has_layer(self, part: range) -> bool:
        """Without one, its ops would stay float if it were to be the only integer part."""
        return any(self.blocks[n].can_be_integer for n in part)

    def learn_time(self, choices: Choices, ratio: float) -> None:
        """Puts what a plan took beyond its forecast down to its borders."""
        if (values := self._converted(choices)) and ratio < float("inf"):
            self.border_time += max(ratio - self.figures(choices).ratio, 0) / values

    def learn_loss(self, choices: Choices, loss: float) -> None:
        """Puts what a plan lost beyond its forecast down to the blocks that it rounded."""
        errors, unforeseen = self._errors(), min(loss, LARGEST_LOSS) - self.figures(choices).loss
        suspected = sum(self.suspicion)
        blame = [error + self.suspicion[n] / suspected for n, error in enumerate(errors)]
        if unforeseen > 0 and (total := sum(map(self._error, blame, choices))):
            self.parts = {
                range(n, n + 1): errors[n] + unforeseen * blame[n] / total * (choice != FLOAT)
                for n, choice in enumerate(choices)
            }

    def _errors(self) -> list[float]:
        errors = [0.0] * len(self.blocks)
        for part, loss in self.parts.items():
            total = sum(self.suspicion[n] for n in part)
            for n in part:
                errors[n] = loss * self.suspicion[n] / total
        return errors

    def _error(self, integer_error: float, choice: int) -> float:
        return integer_error * (1, 0, self.dynamic_loss)[choice]

    def _cost(self, n: int, choice: int) -> float:
        return self.times[choice][n] + self.byte_cost * self._added_bytes(self.blocks[n], choice)

    def _added_bytes(self, block: Block, choice: int) -> int:
        return block.weights * (1 if self.float16 else 3) * (choice == FLOAT)

    def _converted(self, choices: Choices) -> float:
        borders = zip(self.blocks[1:], pairwise(choices), strict=True)
        return sum(block.inflow for block, pair in borders if _differ(*pair))

    def _integer_weights(self, choices: Choices) -> int:
        return sum(
            block.weights
            for block, choice in zip(self.blocks, choices, strict=True)
            if choice == DYNAMIC or (choice == INTEGER and block.can_be_integer)
        )


def alone(count: int, part: range, choice: int = INTEGER) -> Choices:
    """Gives the plan in which all but this part is float."""
    return tuple(choice if n in part else FLOAT for n in range(count))


def _differ(one: int, other: int) -> bool:
    """A layer that finds its ranges at run time takes and gives floats."""
    return (one == INTEGER) != (other == INTEGER)
