"""The planted errors, each with a strength, and the ladder that picks the strengths."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FEW_LAYERS = 3
EXPONENT = 1.4
"""A count of changed answers grows with the strength, and a fall in a score with its square."""
LONGEST_STEP = 6
UNSEEN = 0.02
"""A smaller share of the limit says no more than that the error is too weak."""
CLOSE = 1.4
GOOD = 0.5
BAD = (1.5, 6)
"""The shares of the limit at which a model is clearly too bad, and yet not ruined."""


class Output(NamedTuple):
    """An output that the task reads, with the spread of the float model's values in it."""

    position: int
    deviation: float
    extent: float


def _noisy(position, values, strength):
    noise = np.random.default_rng(position).standard_normal(values.shape, np.float32)
    return values * (1 + strength * noise)


def noise(file, strength, outputs):
    file.change_weights(lambda position, count, values: _noisy(position, values, strength))


def layer_noise(file, strength, outputs):
    def change(position, count, values):
        chosen = np.linspace(0, count - 1, FEW_LAYERS + 2)[1:-1].round()
        return _noisy(position, values, strength) if position in chosen else values

    file.change_weights(change)


def rounded_weights(file, strength, outputs):
    """Round each channel's weights to steps of `strength` times its largest weight."""

    def change(position, count, values):
        rows = values.squeeze() if len(values) > 1 else values.squeeze().T
        peaks = abs(rows).max(axis=tuple(range(1, rows.ndim)), keepdims=True)
        steps = strength * np.where(peaks > 0, peaks, 1)
        rows = np.rint(rows / steps) * steps
        return (rows if len(values) > 1 else rows.T).reshape(values.shape)

    file.change_weights(change)


def output_shrunk(file, strength, outputs):
    file.change_output(outputs[-1].position, [("Mul", 1 - strength)])


def output_offset(file, strength, outputs):
    file.change_output(outputs[0].position, [("Add", strength * outputs[0].deviation)])


def output_levels(file, strength, outputs):
    """Round the output to about `1 / strength` levels over its range."""
    step = strength * outputs[0].extent
    arithmetic = [("Mul", 1 / step), ("Add", 0.5), ("Floor", None), ("Mul", step)]
    file.change_output(outputs[0].position, arithmetic)


class Ladder(NamedTuple):
    plant: Callable
    aims: tuple[float, ...]
    """For each rung, the share of the task's limit that it should lose."""
    strongest: float
    start: float | None = None
    """The strength of the first rung."""
    like_noise: float | None = None
    """In place of `start`: how many times stronger than `noise` this error is for the same loss."""


LADDERS = (
    Ladder(noise, (1, 0.2, 1, 2.5), 1, start=0.02),
    Ladder(rounded_weights, (0.2, 2.5), 1, like_noise=1.5),
    Ladder(layer_noise, (0.4, 2.5), 1.5, like_noise=3),
    Ladder(output_shrunk, (0.2, 2.5), 0.5, start=0.04),
    Ladder(output_offset, (0.2, 2.5), 1, start=0.05),
    Ladder(output_levels, (0.2, 2.5), 0.25, start=0.015),
)
SHORT_LADDERS = (
    Ladder(noise, (1, 0.2, 2.5), 1, start=0.04),
    Ladder(output_levels, (0.2, 2.5), 0.25, start=0.002),
)


def strength_for(aim, shares):
    """Estimate the strength that loses `aim` of the limit, from the shares lost at others."""
    points = sorted((np.log(s), np.log(max(share, UNSEEN))) for s, share in shares.items())
    strengths, losses = np.transpose(points)
    losses, aim = np.maximum.accumulate(losses), np.log(aim)
    beyond = (aim - np.clip(aim, losses[0], losses[-1])) / EXPONENT
    step = np.clip(np.exp(beyond), 1 / LONGEST_STEP, LONGEST_STEP)
    return float(np.exp(np.interp(aim, losses, strengths)) * step)


def climb(ladders, measure):
    """Call `measure` with each rung's error and strength. It returns the share lost, or None.

    A ladder skips an aim that it has already come close to. It gets one more rung if none is
    good, and one more if its error shows in the loss but none is bad.
    """
    found = {}

    def rung(ladder, aim):
        if shares := found.setdefault(ladder.plant, {}):
            strength = strength_for(aim, shares)
        else:
            strength = ladder.start or ladder.like_noise * strength_for(aim, found[noise])
        strength = float(f"{min(strength, ladder.strongest):.2g}")
        shares[strength] = measure(ladder.plant, strength) or 0

    def reached(ladder, low, high):
        return any(low < share < high for share in found.get(ladder.plant, {}).values())

    for ladder in ladders:
        for aim in ladder.aims:
            if not reached(ladder, aim / CLOSE, aim * CLOSE):
                rung(ladder, aim)
        if not reached(ladder, -np.inf, GOOD):
            rung(ladder, min(ladder.aims))
        if reached(ladder, UNSEEN, np.inf) and not reached(ladder, *BAD):
            rung(ladder, max(ladder.aims))
