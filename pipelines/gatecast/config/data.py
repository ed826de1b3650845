"""The keys under `data:`."""

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.frozen import Frozen


class Data(Frozen):
    calibration: str | None = None
    """A folder of pictures, a list file, or an `.npy` or `.npz` file."""
    evaluation: str | None = None
    """The same, with optional labels. Only `verify` reads it."""
    image: ImageSteps | None = None
    """How pictures become inputs. Each key replaces the one that a hub model brings."""
