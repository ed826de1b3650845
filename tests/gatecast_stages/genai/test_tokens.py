import numpy as np
import pytest

from gatecast_stages.genai.tokens import STEPPED, Tokens


def over_budget(ruin, leeway=3):
    """Judges 24 samples and a long context as at 4 bits, after `ruin` has changed their scores."""
    random, measure, rows = np.random.default_rng(0), Tokens(), []
    for length in (*[128] * 24, 256):
        scores = 2 * random.standard_normal((1, length, 64))
        found = scores + 0.3 * random.standard_normal(scores.shape)
        found[0, ruin] = 0
        rows.append(measure.count([scores], [found]))
    figures = zip(measure.figures.items(), measure.measured(np.vstack(rows)), strict=True)
    return [name for (name, figure), value in figures if value > leeway * figure.limit]


@pytest.mark.parametrize(
    ("ruin", "names"),
    [
        (slice(0), []),
        (slice(-STEPPED, None), ["of divergence on the last tokens, which read the cache"]),
        (slice(128, None), ["of divergence past 128 tokens"]),
    ],
)
def test_a_fault_in_few_tokens_is_not_averaged_away(ruin, names):
    assert over_budget(ruin) == names
