"""What a listing is made of."""

from dataclasses import dataclass, field
from typing import Literal

from gatecast_stages.messages.metrics import Truth

IMAGE_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm"),
    "AVIF": (".avif",),
}
"""By Pillow's name."""
IMAGE_SUFFIXES = tuple(suffix for suffixes in IMAGE_FORMATS.values() for suffix in suffixes)
AUDIO_SUFFIXES = (".wav",)
MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES)
UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".jp2", ".mp3", ".flac", ".ogg", ".m4a", ".opus")
"""Samples in formats that are not read. Skipping them would leave part of the data out unseen."""
DEBRIS = (".", "__MACOSX", "@eaDir")
"""How the names start of what editors and file systems leave among the data."""
ARRAY_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True, slots=True)
class Row:
    path: str
    """The sample's file. For text, the file that holds all the samples."""
    label: str | None = None
    """A class's name or index, as it was written."""
    text: tuple[str, ...] = ()
    """One text, or a pair."""
    line: int = field(default=0, compare=False)
    """Where a manifest has it."""


@dataclass(frozen=True)
class Listing:
    kind: Literal["images", "audio", "text", "arrays", "generator"]
    rows: list[Row]
    by_folder: bool = False
    """Whether the labels are the names of folders."""
    truth: Truth | None = None
    """The labels, where they are no classes."""

    @property
    def labelled(self) -> bool:
        return bool(self.rows) and self.rows[0].label is not None
