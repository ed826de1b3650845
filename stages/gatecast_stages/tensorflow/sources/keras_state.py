"""Turns the state of Keras's stateful recurrent layers into inputs and outputs.

ONNX has no variable that outlasts a call, so the caller has to carry the state.
"""

from typing import Any

import tensorflow as tf

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.tensorflow.flat_graph import spec_of


class Slot:
    """Stands in for a state's variable. A layer reads and assigns it, but it holds a tensor."""

    def __init__(self, name: str, variable: Any) -> None:
        self.dtype, self.shape = tf.as_dtype(variable.dtype), variable.shape
        self.spec: TensorSpec = spec_of(name, self.dtype, self.shape)
        self.output = f"{name}_next"
        self.value: Any = None

    def assign(self, value: Any, name: str | None = None) -> Any:
        self.value = tf.ensure_shape(tf.cast(value, self.dtype), self.shape)
        return self.value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.cast(self.value, dtype or self.dtype)


def open_state(model: Any, keras: Any) -> list[Slot]:
    """Puts a slot in the place of each state variable, however deeply its layer is nested."""
    slots: list[Slot] = []
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.RNN) and layer.stateful:
            count, stem = len(tf.nest.flatten(layer.states)), f"{layer.name}_state"
            while any(slot.spec.name.startswith(stem) for slot in slots):
                stem = f"inner_{stem}"  # Names are unique only within one model.
            names = [f"{stem}_{n}" for n in range(count)]
            own = list(map(Slot, names, tf.nest.flatten(layer.states)))
            layer.states = tf.nest.pack_sequence_as(layer.states, own)
            slots += own
    return slots
