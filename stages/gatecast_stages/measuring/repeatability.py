"""Catches a model whose outputs vary between calls, against which nothing can be compared."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from gatecast_stages.artifact import Description
from gatecast_stages.errors import UnrepeatableError
from gatecast_stages.runner import Array, Runner

_DRAWS = re.compile("random|bernoulli|multinomial|dropout", re.I)
_MAY_HIDE = re.compile("variable|^(if|loop|scan|while)$", re.I)
_MOST_SETTINGS = 8
"""A float input with no more values than this may hold settings, such as the scale of a noise."""


def drawing(types: Iterable[str]) -> list[str]:
    """Picks the op types that draw random numbers."""
    return sorted(filter(_DRAWS.search, types))


def same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-4, 1e-6, True)


def check_repeatable(
    model: Description, runner: Runner, inputs: Sequence[Array], keeps_state: bool = False
) -> None:
    """Only a model with an op that may draw numbers or keep a state pays for the two calls."""

    def repeats(given: Sequence[Array]) -> bool:
        one, other = (runner.restarted() if keeps_state else runner for _ in range(2))
        return all(map(same, one.run(given), other.run(given)))

    suspects = drawing(model.ops) or sorted(filter(_MAY_HIDE.search, model.ops))
    if not suspects or repeats(inputs):
        return
    remedy = "Export it again in eval mode. If it is meant to vary"
    if quiet := _without_noise(inputs, repeats):
        values = " and ".join(
            f'"{spec.name}" at [{", ".join(f"{value:g}" for value in new.flat)}]'
            for spec, old, new in zip(model.signature.inputs, inputs, quiet, strict=True)
            if not same(old, new)
        )
        remedy = f"They do not with {values}, so put that into your samples. To compare nothing"
    raise UnrepeatableError(
        f"the model's outputs vary between calls on one input: it has {', '.join(suspects)}. "
        f"{remedy}, set `gate: {{outputs: off}}`"
    )


def _without_noise(
    inputs: Sequence[Array], repeats: Callable[[Sequence[Array]], bool]
) -> list[Array] | None:
    """Zeroes all that may be a setting, and puts back each value that leaves the outputs steady."""
    small = [n for n, x in enumerate(inputs) if x.dtype.kind == "f" and x.size <= _MOST_SETTINGS]
    quiet = [np.zeros_like(x) if n in small else x for n, x in enumerate(inputs)]
    with suppress(Exception):  # A model may refuse the zeros, in its runtime's own way.
        if small and repeats(quiet):
            for n in small:
                for place, value in enumerate(inputs[n].flat):
                    quiet[n].flat[place] = value
                    quiet[n].flat[place] = value if repeats(quiet) else 0
            return quiet
    return None
