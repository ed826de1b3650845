"""The options of `metadata` and `package`."""

from typing import Literal

from gatecast_stages.options import Options


class Labelled(Options):
    labels: str | None = None
    """A file with one class's name on each line. Default: `data.classes`, or the model's own."""


class MetadataOptions(Labelled):
    """Embed what MediaPipe's image tasks need: the normalisation and the labels."""

    task: Literal["image-classifier", "image-embedder"] | None = None
    """Default: a classifier if the model says that it is one or has labels, else an embedder."""

    @property
    def reads_data(self) -> bool:
        return True  # The feed says how pictures are normalised, and what the classes are called.


class PackageOptions(Labelled):
    """Publish labels, preprocessing, checksums, a model card and a usage script with the model."""

    archive: bool = False
    """Also publish all of it as one zip file."""
