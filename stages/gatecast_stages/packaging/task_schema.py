"""The part of TFLite's `metadata_schema.fbs` that image classifiers and embedders use.

Its generated classes come only with MediaPipe, which gatecast does not load unasked. So a table
here is a dictionary from each field's position in the schema to its value.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

Table = Mapping[int, Any]

_IDENTIFIER = b"M001"
_PARSER = "1.0.0"
_FEATURE_PROPERTIES, _IMAGE_PROPERTIES, _RGB = 1, 2, 1
_NORMALIZATION_OPTIONS, _TENSOR_AXIS_LABELS = 1, 2


def image_task(
    image: str, mean: float, std: float, outputs: Sequence[str], labels_file: str | None
) -> bytes:
    """Builds an image task's metadata. The labels belong to the first output."""
    means, stds = np.array([[mean], [std]], np.float32)
    normalisation = _union(_NORMALIZATION_OPTIONS, {0: means, 1: stds})
    picture = _tensor(image, _union(_IMAGE_PROPERTIES, {0: _RGB}), process_units=[normalisation])
    files = [_associated_file(labels_file, _TENSOR_AXIS_LABELS)] if labels_file else None
    results = [
        _tensor(name, _union(_FEATURE_PROPERTIES, {}), files=None if place else files)
        for place, name in enumerate(outputs)
    ]
    builder = flatbuffers.Builder()
    builder.Finish(_packed(builder, _model([picture], results)), _IDENTIFIER)
    return bytes(builder.Output())


def _model(inputs: list[Table], outputs: list[Table]) -> Table:
    subgraph = {2: inputs, 3: outputs}
    return {3: [subgraph], 7: _PARSER}


def _tensor(
    name: str,
    content: Table,
    process_units: list[Table] | None = None,
    files: list[Table] | None = None,
) -> Table:
    return {0: name, 3: content, 4: process_units, 6: files}


def _associated_file(name: str, type: int) -> Table:
    return {0: name, 2: type}


def _union(type: int, value: Table) -> Table:
    """A table whose first field is a union, as `Content` and `ProcessUnit` are."""
    return {0: type, 1: value}


def _packed(builder: Any, value: Any) -> Any:
    """The value's offset. Every integer in these tables is an enum of one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_packed(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {k: _packed(builder, v) for k, v in value.items() if not isinstance(v, int | None)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        elif field is not None:
            builder.PrependUint8Slot(slot, field, 0)
    return builder.EndObject()
