"""Keeps an output that other ops read too apart from them, while the model is quantized.

ai-edge-quantizer 0.10 hands such a tensor's float copy to an int8 op, or makes the output int8.
"""

from gatecast_stages.litert.flatbuffer import Flatbuffer

_STAND_IN = "ZEROS_LIKE"
"""The quantizer has no rule for it, so it reads floats. It never runs."""


def set_apart(model: Flatbuffer) -> list[int]:
    """Gives each such output an op and a tensor of its own. Returns their positions."""
    read, outputs = {t for op in model.ops for t in op.inputs or ()}, model.subgraph.outputs
    places = [p for p, t in enumerate(outputs) if t in read and model.dtype(t) == "float32"]
    for place in places:
        own = model.add_tensor(f"{model.name(outputs[place])}/output", model.shape(outputs[place]))
        model.ops.append(model.make_op(_STAND_IN, [outputs[place]], [own]))
        outputs[place] = own
    return places


def rejoin(model: Flatbuffer, places: list[int]) -> None:
    for place in places:
        (op,) = (op for op in model.ops if model.subgraph.outputs[place] in op.outputs)
        model.subgraph.outputs[place] = op.inputs[0]
        model.ops.remove(op)
