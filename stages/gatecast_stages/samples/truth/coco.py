"""Reads the pictures and boxes of a COCO JSON file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from gatecast_stages.errors import InputError
from gatecast_stages.messages.metrics import Objects, Truth
from gatecast_stages.samples.manifests import find_file
from gatecast_stages.samples.rows import Row
from gatecast_stages.samples.text import read_text

_OWN_KEYS = ('"images"', '"file_name"')
"""What marks a file as COCO's even when it is cut short, so that its boxes are not lost unseen."""


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class _Picture(_Part):
    id: str
    file_name: str
    width: NonNegativeFloat | None = None
    height: NonNegativeFloat | None = None


class _Annotation(_Part):
    image_id: str
    category_id: int
    bbox: tuple[float, float, NonNegativeFloat, NonNegativeFloat]
    iscrowd: bool = False


class _Category(_Part):
    id: int
    name: str = ""


class Coco(_Part):
    images: Annotated[list[_Picture], Field(min_length=1)]
    annotations: list[_Annotation] = Field(default_factory=list)
    categories: list[_Category] = Field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Gives None for a file of any other sort."""
        if path.suffix.lower() != ".json":
            return None
        text = read_text(path)
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" or not all(key in text for key in _OWN_KEYS):
                return None
            raise InputError(
                f"{path}:{error.lineno}: this COCO file is damaged ({error.msg}). Export it again"
            ) from None
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or not isinstance(value.get("images"), list):
            return None
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(f"{path} is not COCO's format at {where}: {first['msg']}") from None

    def rows(self, path: Path) -> list[Row]:
        """Finds the pictures beside the file at `path`, or where COCO's own download has them."""
        split, names = path.stem.rpartition("_")[2], [one.file_name for one in self.images]
        places = ("", "images/", f"{split}/", f"images/{split}/")
        for place in (up + place for up in ("", "../") for place in places):
            if find_file(path, place + names[0]):
                files = [find_file(path, place + name) for name in names]
                if None not in files:
                    return [Row(str(file)) for file in files]
                names = [names[files.index(None)]]
                break
        raise InputError(
            f"{path} names the picture {names[0]}, which is not there. Give the pictures as "
            "`data.evaluation`, and this file as `data.truth`"
        )

    def truth(self, path: Path, samples: Sequence[str]) -> Truth:
        """Gives the boxes of these pictures, which may be only some of those in the file."""
        if not self.annotations:
            raise InputError(f"{path} has no annotations. Give the pictures' folder in its place")
        boxes: dict[str, list[_Annotation]] = {picture.id: [] for picture in self.images}
        if len(boxes) < len(self.images):
            raise InputError(f"{path} gives two images the same id. Give each its own")
        for number, box in enumerate(self.annotations):
            if box.image_id not in boxes:
                raise InputError(
                    f"{path}: annotations.{number} is of the image {box.image_id}, which is not "
                    "listed. Add the image, or remove the annotation"
                )
            boxes[box.image_id].append(box)
        by_name = defaultdict(list)
        for picture in self.images:
            by_name[_parts(picture.file_name)[-1]].append(picture)
        values = []
        for sample in samples:
            picture = _picture_of(sample, by_name[_parts(sample)[-1]], path)
            size = (picture.width, picture.height) if picture.width and picture.height else None
            values.append(Objects(boxes=list(map(_corners, boxes[picture.id])), size=size))
        names = {category.id: category.name for category in self.categories}
        return Truth(kind="boxes", samples=list(samples), values=values, categories=names)


def _corners(box: _Annotation) -> tuple[float, float, float, float, int, bool]:
    left, top, width, height = box.bbox
    return left, top, left + width, top + height, box.category_id, box.iscrowd


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts or ("",)


def _picture_of(sample: str, namesakes: list[_Picture], path: Path) -> _Picture:
    if namesakes[1:]:
        own = _parts(sample)
        namesakes = [p for p in namesakes if own[-len(parts := _parts(p.file_name)) :] == parts]
    if len(namesakes) != 1:
        raise InputError(f"{path} must list {sample} once. List it, or take the picture out")
    return namesakes[0]
