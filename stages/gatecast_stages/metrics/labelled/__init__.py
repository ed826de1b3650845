"""Metrics that score a whole data set against its labels. `messages.metrics` has their table."""

from gatecast_stages.messages.metrics import SCORING
from gatecast_stages.stage import Lock

DECLARATIONS = (Lock(SCORING),)
