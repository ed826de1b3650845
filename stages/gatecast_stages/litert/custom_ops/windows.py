"""MediaPipe's transposed convolution and pools. Their options are C structs of 32-bit numbers."""

import struct
from itertools import product

from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Operator
from gatecast_stages.litert.rewrites.tape import Tape, Value, floats, ints

_PADDINGS = {1: schema.Padding.SAME, 2: schema.Padding.VALID}
_LOWEST = -3e38


def transposed_convolution(tape: Tape, op: Operator, options: bytes) -> list[int]:
    padding, across, down = struct.unpack_from("<3i", options)
    (x, weights, bias), shape = op.inputs, tape.shape(op.outputs[0])
    settings = schema.TransposeConvOptionsT(_PADDINGS[padding], across, down)
    return [tape.op("TRANSPOSE_CONV", [ints(shape), weights, x, bias], shape, settings)]


def pool_with_places(tape: Tape, op: Operator, options: bytes) -> list[int]:
    """Gives each window's maximum, and the place of its first one in the window, plus 0.1."""
    padding, across, down, width, height, activation = struct.unpack_from("<6i", options)
    (x,), shape = op.inputs, tape.shape(op.outputs[0])
    settings = schema.Pool2DOptionsT(_PADDINGS[padding], across, down, width, height, activation)
    pooled = tape.op("MAX_POOL_2D", [x], shape, settings)
    steps, sizes = ints([1, down, across, 1]), ints(tape.shape(x))
    reach = (ints(shape) - 1) * steps + 1
    if (missing := (reach + ints([0, height - 1, width - 1, 0]) - sizes).clip(0)).any():
        widths = ints([(count // 2, count - count // 2) for count in missing])
        x = tape.op("PADV2", [x, widths, floats(_LOWEST)], (sizes + missing).tolist())
    starts = (ints([0, *tap, 0]) for tap in product(range(height), range(width)))
    best, *others = (
        tape.op("STRIDED_SLICE", [x, at, at + reach, steps], shape, schema.StridedSliceOptionsT())
        for at in starts
    )
    place: Value = floats(0.1)
    for number, other in enumerate(others, 1):
        wins = tape.each("GREATER", other, best)
        place = tape.each("SELECT_V2", wins, floats(number + 0.1), place)
        best = tape.each("MAXIMUM", best, other)
    if not isinstance(place, int):
        raise ValueError("its window has one pixel")
    return [pooled, place]


def unpool(tape: Tape, op: Operator, options: bytes) -> list[int]:
    """Puts each value at its place in a window of zeros."""
    _, across, down, width, height = struct.unpack_from("<5i", options)
    x, places = op.inputs
    if (across, down) != (width, height) or tape.model.dtype(places) != "float32":
        raise ValueError("its windows overlap, or its indices are not those of MediaPipe's pool")
    (batch, rows, columns, channels), places = tape.shape(x), tape.whole(places)
    taps = [
        tape.each("SELECT_V2", tape.each("EQUAL", places, ints(number)), x, floats(0))
        for number in range(height * width)
    ]
    lines = tape.reshape(tape.join(taps), batch * rows, columns, height, width * channels)
    shape = [batch * rows, height, columns, width * channels]
    lines = tape.op("TRANSPOSE", [lines, ints([0, 2, 1, 3])], shape)
    return [tape.reshape(lines, batch, rows * height, columns * width, channels)]
