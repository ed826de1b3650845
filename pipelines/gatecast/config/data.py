"""The keys under `data:`."""

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.frozen import Frozen


class Data(Frozen):
    calibration: str | None = None
    """A folder, a manifest, a text file, `.npy`, `.npz`, or `python:file.py:function`."""
    evaluation: str | None = None
    """The same, with optional labels. Only `verify` reads it."""
    classes: str | None = None
    """A file with one class's name on each line, where labels are names the model does not know."""
    image: ImageSteps | None = None
    """How pictures become inputs. Each key replaces the one that a hub model brings."""
    processor: str | None = None
    """`hf:REPO` or a folder with the tokenizer or feature extractor, where the model has none."""
