"""Branches, loops and sequences. A sequence is a tuple of tensors, so its length is fixed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, moved, sizes_of, static

Results = tuple[list[Tensor], list[Tensor]]
Step = Callable[[Tensor, list[Tensor]], Results]
"""From a step's number and the state to the next state and the step's results."""

_UNROLLED = 4
_UNROLLED_WITH_SEQUENCES = 1024


def repeated(step: Step, count: Any, state: list[Tensor], conditional: bool = False) -> Results:
    """Run steps, and give the last state and each result stacked over the steps.

    A `conditional` loop also ends once the first tensor of its state is false.
    """
    if isinstance(count, int) and (unrolled := _unrolled(step, count, state, conditional)):
        return unrolled
    if any(isinstance(part, tuple) for part in state):
        raise ValueError("it builds a sequence, so its number of steps must be fixed")
    shapes, results = _settled_shapes(step, state)
    fixed = not conditional and all(result.shape.is_fully_defined() for result in results)

    def going(number: Tensor, state: list[Tensor], _: Any) -> Tensor:
        return (number < count) & tf.reshape(state[0], []) if conditional else number < count

    def body(number: Tensor, state: list[Tensor], stacks: list[Any]) -> Any:
        state, rows = step(number, state)
        for part, shape in zip(state, shapes, strict=True):
            part.set_shape(shape)
        pairs = zip(stacks, rows, strict=True)
        return number + 1, state, [s.write(number, r) if fixed else s.add(r) for s, r in pairs]

    if fixed:
        stacks = [tf.TensorArray(r.dtype, count, element_shape=r.shape) for r in results]
    else:
        stacks = [
            _Rows(tf.zeros([1], r.dtype), tf.ones([r.shape.rank + 1], tf.int32)) for r in results
        ]
    vector = tf.TensorShape([None])
    stacked = [tf.TensorShape(None) if fixed else _Rows(vector, s.shape.shape) for s in stacks]
    invariants = (tf.TensorShape([]), shapes, stacked)
    steps, state, stacks = tf.while_loop(going, body, (0, state, stacks), invariants)
    pairs = zip(stacks, results, strict=True)
    steps = count if isinstance(count, int) and not conditional else steps
    return state, [s.stack() if fixed else s.stack(steps, like) for s, like in pairs]


class _Rows(NamedTuple):
    """A loop's results so far. LiteRT has tensor lists only of fixed shapes."""

    values: Tensor
    """All in one vector, after a spare value, since a loop cannot start from an empty tensor."""
    shape: Tensor

    def add(self, row: Tensor) -> "_Rows":
        return _Rows(
            tf.concat([self.values, tf.reshape(row, [-1])], 0), tf.shape(tf.expand_dims(row, 0))
        )

    def stack(self, steps: Tensor, like: Tensor) -> Tensor:
        sizes = (self.shape[axis] if n is None else n for axis, n in enumerate(like.shape, 1))
        return tf.reshape(self.values[1:], [steps, *sizes])


def _unrolled(step: Step, count: int, state: list[Tensor], conditional: bool) -> Results | None:
    sequences = any(isinstance(part, tuple) for part in state)
    if not 0 < count <= (_UNROLLED_WITH_SEQUENCES if sequences else _UNROLLED):
        return None
    rows = []
    for number in range(count):
        if conditional and not static(state[0]):
            return None
        state, results = step(tf.constant(number), state)
        rows.append(results)
    return state, [tf.stack(column) for column in zip(*rows, strict=True)]


def _settled_shapes(step: Step, state: list[Tensor]) -> tuple[list[Any], list[Tensor]]:
    """Trace a step until the state's shapes hold for every step. Also give the step's results."""
    shapes = [part.shape for part in state]
    while True:
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, state, strict=True)]
        traced = tf.function(lambda *arguments: step(*arguments), autograph=False)
        after, results = traced.get_concrete_function(
            tf.TensorSpec([], tf.int32), specs
        ).structured_outputs
        wider = [
            shape.most_specific_compatible_shape(part.shape)
            for shape, part in zip(shapes, after, strict=True)
        ]
        if list(map(str, wider)) == list(map(str, shapes)):
            return shapes, results
        shapes = wider


def _if(call: Call) -> list[Tensor]:
    then, otherwise = call.get("then_branch"), call.get("else_branch")
    if (known := static(call.x)) is not None:
        return call.run_body(then if known.item() else otherwise, [])
    if (_ops(then), _ops(otherwise)) == (["Squeeze"], ["Identity"]):
        # This is PyTorch's squeeze of a free axis. A tensor can have only one rank here, so the
        # axis is taken to be 1, and the op refuses any other size when it runs.
        return call.run_body(then, [])
    branches = (lambda: call.run_body(then, []), lambda: call.run_body(otherwise, []))
    return list(tf.nest.flatten(tf.cond(tf.reshape(call.x, []), *branches)))


def _ops(graph: Any) -> list[str]:
    return [node.op_type for node in graph.node if node.op_type != "Constant"]


def _loop(call: Call) -> list[Tensor]:
    body, limit, first = call.get("body"), call.x, call.inputs[2:]
    going = tf.constant(True) if call.input(1) is None else call.inputs[1]
    if limit is None or (count := static(limit)) is not None:
        count = tf.int32.max if limit is None else min(count.item(), tf.int32.max)
    else:
        count = tf.cast(tf.minimum(tf.reshape(limit, []), tf.int32.max), tf.int32)

    def step(number: Tensor, state: list[Tensor]) -> Any:
        results = call.run_body(body, [_as_int64(number), *state])
        return results[: len(state)], results[len(state) :]

    state, stacks = repeated(step, count, [going, *first], call.input(1) is not None)
    return [*state[1:], *stacks]


def _as_int64(x: Tensor) -> Tensor:
    return tf.cast(x, tf.int64) if (known := static(x)) is None else tf.constant(known, tf.int64)


def _scan(call: Call) -> list[Tensor]:
    if call.opset >= 9:
        return _scanned(call, call.inputs)
    if call.x is not None:
        raise ValueError("sequences of several lengths are not supported before opset 9")
    call = call.changed(call.inputs, scan_input_directions=call.get("directions"))
    batch = zip(*map(tf.unstack, call.inputs[1:]), strict=True)
    return list(map(tf.stack, zip(*(_scanned(call, one) for one in batch), strict=True)))


def _scanned(call: Call, inputs: Sequence[Tensor]) -> list[Tensor]:
    kept = len(inputs) - call.get("num_scan_inputs")

    def turned(x: Tensor, side: str, index: int) -> Tensor:
        backward = (call.get(f"scan_{side}_directions") or [0] * (index + 1))[index]
        return tf.reverse(x, [0]) if backward else x

    def axis(side: str, index: int) -> int:
        return int((call.get(f"scan_{side}_axes") or [0] * (index + 1))[index])

    rows = [turned(moved(x, axis("input", i), 0), "input", i) for i, x in enumerate(inputs[kept:])]

    def step(number: Tensor, state: list[Tensor]) -> Any:
        results = call.run_body(call.get("body"), [*state, *(tf.gather(x, number) for x in rows)])
        return results[:kept], results[kept:]

    state, stacks = repeated(step, sizes_of(rows[0])[0], list(inputs[:kept]))
    stacks = [moved(turned(y, "output", i), 0, axis("output", i)) for i, y in enumerate(stacks)]
    return [*state, *stacks]


def _position(call: Call, index: int, default: int = 0) -> int:
    if call.input(index) is None:
        return default
    if (known := static(call.inputs[index])) is None:
        raise ValueError("its position in the sequence is computed, and must be constant")
    return int(known.item())


def _sequence_at(call: Call) -> Tensor:
    if static(call.inputs[1]) is not None:
        return call.x[_position(call, 1)]
    return tf.gather(tf.stack(call.x), tf.reshape(call.inputs[1], []) % len(call.x))


def _inserted(call: Call) -> Tensor:
    position = _position(call, 2, len(call.x))
    return (*call.x[:position], call.inputs[1], *call.x[position:])


def _erased(call: Call) -> Tensor:
    position = _position(call, 1, -1) % len(call.x)
    return call.x[:position] + call.x[position + 1 :]


def _split_to_sequence(call: Call) -> Tensor:
    axis, parts = call.get("axis", 0), call.input(1)
    if parts is None and not call.get("keepdims", 1):
        return tuple(tf.unstack(call.x, axis=axis))
    if parts is None or not parts.shape.rank:
        if (size := call.x.shape[axis]) is None:
            raise ValueError("it splits a free dimension, so the number of parts is not known")
        each = _position(call, 1, 1)
        parts = [min(each, size - start) for start in range(0, size, each)]
    return tuple(tf.split(call.x, parts, axis))


RULES: dict[str, Rule] = {
    "ConcatFromSequence": lambda call: (tf.stack if call.get("new_axis") else tf.concat)(
        list(call.x), call.get("axis")
    ),
    "Identity": lambda call: call.x,
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceAt": _sequence_at,
    "SequenceConstruct": lambda call: tuple(call.inputs),
    "SequenceEmpty": lambda _: (),
    "SequenceErase": _erased,
    "SequenceInsert": _inserted,
    "SequenceLength": lambda call: tf.constant(len(call.x), tf.int64),
    "SplitToSequence": _split_to_sequence,
}
