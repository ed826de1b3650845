"""A kind of output, for `gate: {kinds: {y: angles}}`."""

from typing import ClassVar

import numpy as np

from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.metrics.kinds.measure import Figure, Measure


class Angles(Measure):
    figures: ClassVar = {"of turn": Figure(limit=2, unit="degrees")}

    def count(self, expected, found):
        turns = np.abs((found[0] - expected[0] + 180) % 360 - 180)
        return np.array([turns.sum(), turns.size])


DECLARATIONS = (OutputKind("angles", f"{__name__}:Angles"),)
