"""Gives a quantized model integer inputs and outputs."""

import copy

from gatecast_stages.errors import InputError
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator

_UINT8_SHIFT = 128


def set_integer_io(
    model: Flatbuffer, original: Flatbuffer, io: str
) -> dict[str, tuple[float, int]]:
    """Drops the conversions at the ends, or for uint8 turns them into a shift from and to int8."""
    found: dict[str, tuple[float, int]] = {}
    for role in () if io == "float" else ("inputs", "outputs"):
        tensors = getattr(model.subgraph, role)
        for position, outer in enumerate(tensors):
            if model.dtype(outer) != "float32":
                continue
            name = original.name(getattr(original.subgraph, role)[position])
            op = _conversion(model, outer, role == "inputs")
            if not op:
                raise InputError(
                    f'io: {io} needs the op next to "{name}" to be quantized, and it is float. '
                    "Remove `io`, or stop excluding that op"
                )
            inner = op.outputs[0] if role == "inputs" else op.inputs[0]
            parameters = copy.deepcopy(model.tensors[inner].quantization)
            place = model.ops.index(op)
            if io == "int8":
                tensors[position] = inner
                del model.ops[place]
            else:
                parameters.zeroPoint = [parameters.zeroPoint[0] + _UINT8_SHIFT]
                tensors[position] = shifted = model.add_tensor(name, model.shape(outer), "uint8")
                model.tensors[shifted].quantization = parameters
                ends = ([shifted], [inner]) if role == "inputs" else ([inner], [shifted])
                model.ops[place] = model.make_op("QUANTIZE", *ends)
            found[name] = (float(parameters.scale[0]), int(parameters.zeroPoint[0]))
    return found


def _conversion(model: Flatbuffer, tensor: int, is_input: bool) -> Operator | None:
    touching = [op for op in model.ops if tensor in (*op.inputs, *op.outputs)]
    wanted = "QUANTIZE" if is_input else "DEQUANTIZE"
    return touching[0] if len(touching) == 1 and model.type_of(touching[0]) == wanted else None
