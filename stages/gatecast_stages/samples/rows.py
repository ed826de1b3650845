"""What a listing is made of."""

from dataclasses import dataclass
from typing import Literal

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
AUDIO_SUFFIXES = (".wav",)
MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES)
ARRAY_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True, slots=True)
class Row:
    path: str
    """The sample's file. For text, the file that holds all the samples."""
    label: str | None = None
    """A class's name or index, as it was written."""
    text: tuple[str, ...] = ()
    """One text, or a pair."""


@dataclass(frozen=True)
class Listing:
    kind: Literal["images", "audio", "text", "arrays", "generator"]
    rows: list[Row]
    by_folder: bool = False
    """Whether the labels are the names of folders."""

    @property
    def labelled(self) -> bool:
        return bool(self.rows) and self.rows[0].label is not None
