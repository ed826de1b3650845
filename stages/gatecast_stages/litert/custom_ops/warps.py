"""MediaPipe's ops that resample a picture, and that crop one around some landmarks."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from gatecast_stages.litert.flatbuffer import Operator
from gatecast_stages.litert.rewrites.tape import Tape, Value, floats, ints


def resample(tape: Tape, op: Operator, _: bytes) -> list[int]:
    source, points = op.inputs
    return [_sampled(tape, source, _column(tape, points, 0), _column(tape, points, 1))]


def warp_picture(tape: Tape, op: Operator, _: bytes) -> list[int]:
    """Samples where the matrix takes each pixel's centre. A point outside the picture gives 0."""
    source, matrix = op.inputs
    height, width = tape.shape(op.outputs[0])[1:3]
    rows, columns = floats(np.indices((height, width)))[:, None, ..., None] + 0.5
    x, y = (tape.each("SUB", v, floats(0.5)) for v in _moved(tape, matrix, columns, rows))
    result = _sampled(tape, source, x, y)
    for along, size in zip((y, x), tape.shape(source)[1:3], strict=True):
        for pair in ((floats(0), along), (along, floats(size - 1))):
            result = tape.each("SELECT_V2", tape.each("GREATER", *pair), floats(0), result)
    return [result]


def warp_landmarks(tape: Tape, op: Operator, _: bytes) -> list[int]:
    points, matrix = op.inputs
    x, y, *depth = (_column(tape, points, axis) for axis in range(tape.shape(points)[-1]))
    return [tape.join([*_moved(tape, matrix, x, y), *depth])]


def crop_matrix(tape: Tape, op: Operator, options: bytes) -> list[int]:
    """Gives the matrix from a crop to the picture. Landmarks set the crop's angle and its box."""
    given, each = flexbuffers.Loads(options), tape.each
    points = tape.reshape(op.inputs[0], math.prod(tape.shape(op.inputs[0])) // 3, 3)

    def landmarks(key: str) -> list[int]:
        chosen = tape.gather(points, ints(given[key]), 0)
        return [_column(tape, chosen, axis) for axis in range(2)]

    def turned(x: Value, y: Value, cos: Value, sin: Value, back: bool = False) -> list[int]:
        first, second = ("ADD", "SUB") if back else ("SUB", "ADD")
        return [
            each(first, each("MUL", x, cos), each("MUL", y, sin)),
            each(second, each("MUL", y, cos), each("MUL", x, sin)),
        ]

    ends = zip(landmarks("right_rotation_idx"), landmarks("left_rotation_idx"), strict=True)
    dx, dy = (each("SUB", *pair) for pair in ends)
    square = each("ADD", each("ADD", each("MUL", dx, dx), each("MUL", dy, dy)), floats(1e-20))
    length, target = each("SQRT", square), given["target_rotation_radians"]
    line = turned(dx, dy, floats(math.cos(target)), floats(math.sin(target)), back=True)
    cos, sin = (each("DIV", part, length) for part in line)
    x, y = landmarks("subset_idxs")
    start, steps, sides = [], [], (given["output_width"], given["output_height"])
    for along, key, side in zip(turned(x, y, cos, sin, back=True), "xy", sides, strict=True):
        low, high = (
            tape.op(type, [along, ints(0)], [1, 1], schema.ReducerOptionsT(keepDims=True))
            for type in ("REDUCE_MIN", "REDUCE_MAX")
        )
        step = each("MUL", each("SUB", high, low), floats(given[f"scale_{key}"] / side))
        middle = each("MUL", each("ADD", low, high), floats(0.5))
        start.append(each("SUB", middle, each("MUL", step, floats(side / 2))))
        steps.append(step)
    zero = floats([[0]])
    across, down = turned(steps[0], zero, cos, sin), turned(zero, steps[1], cos, sin)
    corner = turned(start[0], start[1], cos, sin)
    rows = [part for n in range(2) for part in (across[n], down[n], zero, corner[n])]
    return [tape.reshape(tape.join([*rows, floats(np.eye(4)[2:].reshape(1, 8))]), 1, 4, 4)]


def _column(tape: Tape, x: int, place: int) -> int:
    return tape.gather(x, ints(place), -1)


def _moved(tape: Tape, matrix: int, x: Value, y: Value) -> list[int]:
    entries, moved = tape.reshape(matrix, 16), []
    for row in (0, 4):
        a, b, shift = (_column(tape, entries, row + column) for column in (0, 1, 3))
        turned = tape.each("ADD", tape.each("MUL", x, a), tape.each("MUL", y, b))
        moved.append(tape.each("ADD", turned, shift))
    return moved


def _sampled(tape: Tape, source: int, x: int, y: int) -> int:
    """Samples bilinearly, with zeros around the picture. `x` and `y` each have one channel."""
    (batch, height, width, channels), each = tape.shape(source), tape.each
    rows, columns = height + 3, width + 3
    border = ints([[0, 0], [1, 2], [1, 2], [0, 0]])
    padded = tape.op("PAD", [source, border], [batch, rows, columns, channels])
    pixels = tape.reshape(padded, batch * rows * columns, channels)
    cells, shares = [], []
    for along, size in ((x, width), (y, height)):
        inside = each("MINIMUM", each("MAXIMUM", along, floats(-1)), floats(size))
        shares.append(each("SUB", inside, floor := each("FLOOR", inside)))
        # Rounding in an int8 model must not take a cell outside the border.
        cells.append(each("MINIMUM", each("MAXIMUM", tape.whole(floor), ints(-1)), ints(size)))
    first = each("ADD", each("MUL", cells[1], ints(columns)), cells[0])
    first = tape.reshape(first, *tape.shape(first)[:3])
    origins = ints(np.arange(batch) * rows * columns + columns + 1).reshape(-1, 1, 1)
    a, b, c, d = (
        tape.gather(pixels, each("ADD", first, origins + offset), 0)
        for offset in (0, 1, columns, columns + 1)
    )

    def between(one: int, other: int, share: int) -> int:
        return each("ADD", one, each("MUL", each("SUB", other, one), share))

    return between(between(a, b, shares[0]), between(c, d, shares[0]), shares[1])
