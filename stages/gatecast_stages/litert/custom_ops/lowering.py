"""Replaces the custom ops that gatecast knows, so that any LiteRT and any converter takes them."""

import struct

from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from gatecast_stages.errors import InputError
from gatecast_stages.litert.custom_ops import warps, windows
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import op_name
from gatecast_stages.litert.rewrites import Producers, rewrite
from gatecast_stages.litert.rewrites.tape import tape_at

_LOWERINGS = {
    ("Convolution2DTransposeBias", 1): windows.transposed_convolution,
    ("MaxPoolingWithArgmax2D", 1): windows.pool_with_places,
    ("MaxUnpooling2D", 1): windows.unpool,
    ("Resampler", 1): warps.resample,
    ("TransformTensorBilinear", 2): warps.warp_picture,
    ("TransformLandmarks", 2): warps.warp_landmarks,
    ("Landmarks2TransformMatrix", 2): warps.crop_matrix,
}
"""By an op's name and version. Each gives the tensors that stand for the op's outputs."""


def has_lowerings(model: Flatbuffer) -> bool:
    return bool({name for name, _ in _LOWERINGS} & set(map(model.type_of, model.ops)))


def lower_custom_ops(model: Flatbuffer) -> bool:
    """Edits the model, and says whether there was anything to do."""
    if changed := rewrite(model, [_lowered, _with_detection_shapes]):
        model.prune()
    return bool(changed)


def _lowered(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    key = (model.type_of(op), model.model.operatorCodes[op.opcodeIndex].version)
    if key not in _LOWERINGS or any(None in model.shape(t) for t in (*op.inputs, *op.outputs)):
        return None
    tape = tape_at(model, op)
    try:
        results = _LOWERINGS[key](tape, op, _options(op))
        if list(map(tape.shape, results)) != list(map(tape.shape, op.outputs)):
            raise ValueError("its output's shape does not follow from its inputs'")
    except (ValueError, LookupError, TypeError, ZeroDivisionError, struct.error) as error:
        raise InputError(
            f'the custom op {key[0]} at "{op_name(model, op)}" is not as MediaPipe writes it: '
            f"{error}. Export the model with built-in ops"
        ) from None
    return tape.replacing(op, *results)


def _with_detection_shapes(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """LiteRT has the SSD head's kernel, so it stays. Older files omit the shapes of its outputs."""
    if model.type_of(op) != "TFLite_Detection_PostProcess" or model.shape(op.outputs[0]):
        return None
    try:
        given = flexbuffers.Loads(_options(op))
        count = given["max_detections"] * given["max_classes_per_detection"]
    except (ValueError, LookupError, TypeError, struct.error):
        raise InputError("the options of TFLite_Detection_PostProcess are damaged") from None
    shapes = ((1, count, 4), (1, count), (1, count), (1,))
    for tensor, shape in zip(op.outputs, shapes, strict=False):
        model.set_shape(tensor, shape)
    return [op]


def _options(op: Operator) -> bytes:
    return b"" if op.customOptions is None else bytes(op.customOptions)
