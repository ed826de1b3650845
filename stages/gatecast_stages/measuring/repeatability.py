"""Catches a model whose outputs vary between calls, against which nothing can be compared."""

import re
from collections.abc import Sequence

import numpy as np

from gatecast_stages.artifact import Description
from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array, Runner

_MAY_VARY = re.compile("random|bernoulli|multinomial|dropout|variable|^(if|loop|scan|while)$", re.I)


def check_repeatable(
    model: Description, runner: Runner, inputs: Sequence[Array], keeps_state: bool = False
) -> None:
    """Only a model with an op that may draw numbers or keep a state pays for the two calls."""
    if not (suspects := sorted(filter(_MAY_VARY.search, model.ops))):
        return
    one, other = (runner.restarted() if keeps_state else runner for _ in range(2))
    pairs = zip(one.run(inputs), other.run(inputs), strict=True)
    if not all(a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-6, True) for a, b in pairs):
        raise InputError(
            f"the model's outputs vary between calls on one input: it has {', '.join(suspects)}. "
            "Export it again in eval mode. If it is meant to vary, set `gate: {outputs: off}`"
        )
