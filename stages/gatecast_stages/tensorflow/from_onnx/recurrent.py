"""LSTM, GRU and RNN as loops over constants.

onnx-tf builds them from variables that every call assigns, which neither freeze nor reach LiteRT,
and it refuses the GRU that PyTorch exports.
"""

from collections.abc import Callable

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of, static
from gatecast_stages.tensorflow.from_onnx.control_flow import repeated

State = list[Tensor]
Cell = Callable[[Call, Tensor, State, Tensor, Tensor], State]
"""From the projected input, the state, the recurrent weights and their bias to the next state."""


def _lstm(call: Call, x: Tensor, state: State, weights: Tensor, bias: Tensor) -> State:
    entry, output, forget, new = tf.split(x + _dense(state[0], weights, bias), 4, axis=1)
    cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(entry) * tf.tanh(new)
    return [tf.sigmoid(output) * tf.tanh(cell), cell]


def _rounding_lstm(call: Call, x: Tensor, state: State, weights: Tensor, bias: Tensor) -> State:
    return _lstm(call, x, [_rounded(state[0]), state[1]], weights, bias)


def _gru(call: Call, x: Tensor, state: State, weights: Tensor, bias: Tensor) -> State:
    (hidden,), gates = state, 2 * call.get("hidden_size")
    both = tf.sigmoid(x[:, :gates] + _dense(hidden, weights[:gates], bias[:gates]))
    update, reset = tf.split(both, 2, axis=1)
    if call.get("linear_before_reset"):
        past = reset * _dense(hidden, weights[gates:], bias[gates:])
    else:
        past = _dense(reset * hidden, weights[gates:], bias[gates:])
    return [(1 - update) * tf.tanh(x[:, gates:] + past) + update * hidden]


def _rnn(call: Call, x: Tensor, state: State, weights: Tensor, bias: Tensor) -> State:
    activation = tf.nn.relu if "Relu" in call.get("activations", ()) else tf.tanh
    return [activation(x + _dense(state[0], weights, bias))]


_CELLS: dict[str, tuple[Cell, list[list[str]]]] = {
    "LSTM": (_lstm, [["Sigmoid", "Tanh", "Tanh"]]),
    "DynamicQuantizeLSTM": (_rounding_lstm, [["Sigmoid", "Tanh", "Tanh"]]),
    "GRU": (_gru, [["Sigmoid", "Tanh"]]),
    "RNN": (_rnn, [["Tanh"], ["Relu"]]),
}
"""Each with the activations that it computes."""


def _layer(call: Call) -> list[Tensor]:
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        call.get("direction", "forward")
    ]
    usual = [None, *(names * times for names in _CELLS[call.op][1] for times in (1, 2))]
    options = any(call.get(name) for name in ("clip", "input_forget", "layout"))
    if options or call.input(7) is not None or call.get("activations") not in usual:
        raise ValueError("peepholes, clipping, `layout` and other activations are not supported")
    runs = [_direction(call, index, backward) for index, backward in enumerate(directions)]
    steps, *states = zip(*runs, strict=True)
    return [tf.stack(steps, axis=1), *map(tf.stack, states)][: call.output_count]


def _quantized_layer(call: Call) -> list[Tensor]:
    """Computes what ONNX Runtime's dynamic quantizer makes of an LSTM, with the same rounding."""
    parameters = []
    for places in ((1, 8, 9), (2, 10, 11)):
        codes, scale, zero = (static(call.inputs[place]).astype("float32") for place in places)
        scale, zero = (array.reshape(len(codes), 1, -1) for array in (scale, zero))
        parameters.append(tf.constant(((codes - zero) * scale).transpose(0, 2, 1)))
    return _layer(call.changed([_rounded(call.x), *parameters, *call.inputs[3:8]]))


def _rounded(x: Tensor) -> Tensor:
    """Rounds to 256 levels between the tensor's own extremes, one of which is zero."""
    low, high = tf.minimum(tf.reduce_min(x), 0), tf.maximum(tf.reduce_max(x), 0)
    step = tf.maximum((high - low) / 255, 1e-30)
    zero = tf.round(-low / step)
    return tf.maximum(tf.minimum(tf.round(x / step), 255 - zero), -zero) * step


def _direction(call: Call, index: int, backward: bool) -> list[Tensor]:
    """The output of every step, and then the last state."""
    x, lengths, size = call.x, call.input(4), call.get("hidden_size")
    count, batch, _ = sizes_of(x)
    weights, recurrent = (_own(call.inputs[number], index) for number in (1, 2))
    biases = tf.zeros([2 * weights.shape[0]], x.dtype) if call.input(3) is None else None
    bias, recurrent_bias = tf.split(_own(call.input(3), index) if biases is None else biases, 2)
    first = [call.input(number) for number in ((5, 6) if "LSTM" in call.op else (5,))]
    state = [tf.zeros([batch, size], x.dtype) if s is None else s[index] for s in first]
    state = [tf.reshape(part, [batch, size]) for part in state]

    def turned(sequence: Tensor) -> Tensor:
        if backward and lengths is not None:
            return tf.reverse_sequence(sequence, lengths, seq_axis=0, batch_axis=1)
        return tf.reverse(sequence, [0]) if backward else sequence

    projected = _dense(turned(x), weights, bias)

    def step(time: Tensor, state: State) -> tuple[State, list[Tensor]]:
        new = _CELLS[call.op][0](call, tf.gather(projected, time), state, recurrent, recurrent_bias)
        output = new[0]
        if lengths is not None:
            live = tf.cast(time < lengths, x.dtype)[:, None]
            new = [live * n + (1 - live) * old for n, old in zip(new, state, strict=True)]
            output *= live
        return new, [output]

    state, (outputs,) = repeated(step, count, state)
    return [turned(outputs), *state]


def _own(weights: Tensor, index: int) -> Tensor:
    value = tf.get_static_value(weights)
    return weights[index] if value is None else tf.constant(value[index])


def _dense(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return tf.matmul(x, weights, transpose_b=True) + bias


RULES: dict[str, Rule] = dict.fromkeys(_CELLS, _layer) | {"DynamicQuantizeLSTM": _quantized_layer}
