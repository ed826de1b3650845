"""Checks a change that `load` makes. Its result is what every gate compares against."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product

from gatecast_stages.artifact import Signature
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.messages.feed import Feed
from gatecast_stages.metrics.closeness import Tally
from gatecast_stages.metrics.judges import numeric
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples

Call = Callable[[Sequence[Array]], Sequence[Array]]

_MIN_SQNR_DB = 50
_SIZES, _MOST_TRIES, _MOST_VALUES = (1, 64, 512), 81, 1 << 22


def check_change(
    signature: Signature, before: Callable[[], Call], after: Callable[[], Call], refusal: str
) -> None:
    """Compares two models on a generated input, if the first runs and repeats its outputs.

    `before` and `after` open the models. `refusal` has a `{}` for what is wrong with the second.
    """
    try:
        original = before()
    except Exception:  # The runtimes' errors share no other base.
        return
    if not (trial := _first_run(signature, original)):
        return
    inputs, expected = trial
    if _difference(expected, original(inputs)):
        return
    try:
        problem = _difference(expected, after()(inputs))
    except Exception as error:
        problem = f"does not run ({reason_of(error)})"
    if problem:
        raise InputError(refusal.replace("{}", problem, 1))


def _first_run(signature: Signature, run: Call) -> tuple[list[Array], Sequence[Array]] | None:
    for dims in _sizes(signature):
        with suppress(Exception):
            inputs = next(iter(Samples(Feed(inputs=signature.inputs, dims=dims)))).load()
            return inputs, run(inputs)
    return None


def _sizes(signature: Signature) -> Iterator[dict[str, int]]:
    """Nothing says yet which sizes the model accepts, so the smallest that it does are sought."""
    names = signature.free_dims
    tries = islice(product(_SIZES, repeat=len(names)), _MOST_TRIES)
    for sizes in sorted(tries, key=math.prod):
        dims = dict(zip(names, sizes, strict=True))
        values = (math.prod(map(int, spec.shape_at(dims))) for spec in signature.inputs)
        if max(values, default=0) <= _MOST_VALUES:
            yield dims


def _difference(expected: Sequence[Array], found: Sequence[Array]) -> str | None:
    for one, other in zip(expected, found, strict=True):
        (tally := Tally(by_channel=False)).add(numeric(one), numeric(other))
        result = tally.result()
        if not (result.shapes_match and result.finite and result.sqnr_db >= _MIN_SQNR_DB):
            return "gives other outputs"
    return None
