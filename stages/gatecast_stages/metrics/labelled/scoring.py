"""Scores the rows that a comparison has kept, in whichever toolchain has the formula.

Each reader's `bar` says what counts as guessing. This toolchain gets a few numbers or words for
each sample, and never the outputs.
"""

import json
import math
from pathlib import Path

import numpy as np

from gatecast_stages.catalog import resolve
from gatecast_stages.messages.metrics import METRICS
from gatecast_stages.messages.verification import Fidelity, Score

_GROUPS = 10
"""The standard error comes from leaving out each tenth of the samples in turn."""


def scored(fidelity: Fidelity, kept: Path) -> Fidelity:
    """Adds the metric's score. It decides nothing where the source is no better than guessing."""
    name, saved = str(fidelity.metric), json.loads(kept.read_bytes())
    metric, places = METRICS[name], np.arange(len(saved["baseline"]))
    sides = [resolve(metric.code[1])(saved[side]) for side in ("baseline", "candidate")]
    baseline, candidate = (side(places >= 0) for side in sides)
    groups = min(_GROUPS, len(places))
    parts = [places % groups != out for out in range(groups)] if groups > 2 else []
    losses = [metric.loss(*(side(part) for side in sides)) for part in parts]
    error = float(np.std(losses)) * math.sqrt(groups - 1) if losses else 0.0
    update: dict[str, object] = {
        "scores": {name: Score(baseline=baseline, candidate=candidate, error=error)}
    }
    if baseline >= saved["bar"] if metric.lower_is_better else baseline <= saved["bar"]:
        reason = (
            f"the source's {name} is {metric.value(baseline)}, which is little better than "
            "guessing. Check the labels, the preprocessing and the decoding"
        )
        update |= {"metric": None, "scored": (), "unscored": reason}
        if saved["unasked"]:
            update |= {"scores": {}, "unscored": None}
    # pydantic 2.11 cannot send a copy of a deferred model that it has only met as an argument.
    return Fidelity.model_validate(dict(fidelity) | update)
