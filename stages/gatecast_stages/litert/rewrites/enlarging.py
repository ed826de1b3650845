"""Quicker forms of the ops that enlarge a picture."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, Readers, produced_by, values_of
from gatecast_stages.litert.rewrites.tape import tape_at

_FEW_FILTERS = 8
"""With more, and with fixed sizes, XNNPACK's own transposed convolution is as fast."""


def as_sub_pixels(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """TRANSPOSE_CONV with stride s -> a CONV that gives s x s pixels as channels, DEPTH_TO_SPACE.

    XNNPACK refuses a transposed convolution of a free size, and is slow with few filters.
    """
    if model.type_of(op) != "TRANSPOSE_CONV" or model.dtype(op.outputs[0]) != "float32":
        return None
    (size, stored, x, *biases), old = op.inputs, op.builtinOptions
    weights, stride = values_of(model, stored, producers), old.strideH
    if weights is None or weights.dtype != "float32" or not 1 < stride == old.strideW:
        return None
    filters, *kernel, depth = weights.shape
    bias = values_of(model, biases[0], producers) if max(biases, default=-1) >= 0 else np.zeros(1)
    if bias is None or (model.is_constant(size) and filters > _FEW_FILTERS):
        return None
    grows = all(_grows(model, op, axis, stride, producers) for axis in (1, 2))
    overlaps = max(kernel) > stride and old.padding == schema.Padding.VALID
    if not grows or overlaps or min(kernel) < stride:
        return None
    # Output pixel s * i + phase reads input pixel i + shift through tap phase + crop - s * shift.
    crops = [(side - stride) // 2 for side in kernel]
    reach = [-((crop + stride - side) // stride) for crop, side in zip(crops, kernel, strict=True)]
    widths = [
        (far * stride - crop, (far + 1) * stride + crop - side)
        for far, crop, side in zip(reach, crops, kernel, strict=True)
    ]
    rows, columns = (2 * far + 1 for far in reach)
    phases = np.pad(weights, [(0, 0), *widths, (0, 0)])
    phases = phases.reshape(filters, rows, stride, columns, stride, depth)[:, ::-1, :, ::-1]
    phases = phases.transpose(2, 4, 0, 1, 3, 5).reshape(-1, rows, columns, depth)
    bias = np.resize(bias, len(phases)).astype(np.float32)
    tape, same = tape_at(model, op), schema.Padding.SAME
    options = schema.Conv2DOptionsT(same, 1, 1, old.fusedActivationFunction)
    y = tape.op("CONV_2D", [x, phases, bias], [*tape.shape(x)[:3], len(phases)], options)
    spread = schema.DepthToSpaceOptionsT(stride)
    return tape.replacing(op, tape.op("DEPTH_TO_SPACE", [y], tape.shape(op.outputs[0]), spread))


def _grows(model: Flatbuffer, op: Operator, axis: int, stride: int, producers: Producers) -> bool:
    """Whether a side of a transposed convolution's result is its input's times the stride."""
    size, _, x = op.inputs[:3]
    if side := model.shape(x)[axis]:
        return model.shape(op.outputs[0])[axis] == side * stride
    pack = produced_by(model, size, producers, "PACK")
    product = pack and produced_by(model, pack.inputs[axis], producers, "MUL")
    if not product:
        return False
    side, factor = sorted(product.inputs, key=model.is_constant)
    pick = produced_by(model, side, producers, "STRIDED_SLICE")
    shape = pick and produced_by(model, pick.inputs[0], producers, "SHAPE")
    if not shape or not model.is_constant(factor) or not model.is_constant(pick.inputs[1]):
        return False
    measured = (shape.inputs[0], model.constant(pick.inputs[1]).item())
    return measured == (x, axis) and model.constant(factor).item() == stride


class ProjectFirst:
    """CONV 1 x 1(RESIZE(x)) -> RESIZE(CONV 1 x 1(x)), where x is smaller and has more channels."""

    def __init__(self) -> None:
        self._readers = Readers()

    def __call__(
        self, model: Flatbuffer, op: Operator, producers: Producers
    ) -> list[Operator] | None:
        if model.type_of(op) != "CONV_2D" or model.dtype(op.inputs[1]) != "float32":
            return None
        kinds, options = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), op.builtinOptions
        resize = produced_by(model, op.inputs[0], producers, *kinds)
        if not resize or len(self._readers.of(model, op.inputs[0])) > 1:
            return None
        if options.fusedActivationFunction and model.type_of(resize) == "RESIZE_BILINEAR":
            return None
        tape, x = tape_at(model, op), resize.inputs[0]
        small, large = tape.shape(x), tape.shape(op.outputs[0])
        pointwise = tape.shape(op.inputs[1])[1:3] == [1, 1] == [options.strideH, options.strideW]
        if not pointwise or None in (*small[1:], *large[1:]):
            return None
        if small[1] * small[2] >= large[1] * large[2] or small[3] < large[3]:
            return None
        y = tape.op("CONV_2D", [x, *op.inputs[1:]], [*small[:3], large[3]], options)
        y = tape.op(model.type_of(resize), [y, resize.inputs[1]], large, resize.builtinOptions)
        return tape.replacing(op, y)
