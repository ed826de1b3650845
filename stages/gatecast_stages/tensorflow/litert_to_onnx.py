"""`convert: {to: onnx}` from LiteRT, by tf2onnx."""

import json
import tempfile
from pathlib import Path

import numpy as np
import tf2onnx

from gatecast_stages.errors import InputError
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import signature_of
from gatecast_stages.litert.rewrites import rewrite
from gatecast_stages.litert.unpacking import read_unpacked
from gatecast_stages.litert.variables import state_of
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.onnx_result import NEWEST_OPSET, checked_opset, write_result
from gatecast_stages.tensorflow.options import ConvertOptions


def run(job: Job[ConvertOptions]) -> None:
    convert(job.model.path, job.destination, checked_opset(job.options.opset))


def convert(source: Path, destination: Path, opset: int = NEWEST_OPSET) -> None:
    """Write an ONNX model with the source's inputs and outputs, by name and in order."""
    model = read_unpacked(source)
    _refuse_state(model)
    rewrite(model, [_flatten_first])
    signature = signature_of(model)
    tensors = map(model.name, model.subgraph.inputs)
    inputs = dict(zip((spec.name for spec in signature.inputs), tensors, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        # tf2onnx knows tensors by name, and does not find weights behind the flatbuffer.
        model.write(path := Path(folder, "model.tflite"))
        proto, _ = tf2onnx.convert.from_tflite(str(path), opset=opset)
    write_result(proto, signature, inputs, destination)


def _refuse_state(model: Flatbuffer) -> None:
    if not (state := [(model.name(read), model.name(new)) for read, new in state_of(model)]):
        return
    inputs = {read: dict[str, str]() for read, _ in state}
    outputs = [*(spec.name for spec in signature_of(model).outputs), *(new for _, new in state)]
    raise InputError(
        "the model keeps state in variables, and ONNX has none that outlast a call. To carry the "
        "state yourself, feeding each added output back to its input, put this in the config:\n"
        f"inputs: {json.dumps(inputs)}\noutputs: {json.dumps(outputs)}"
    )


def _flatten_first(
    model: Flatbuffer, op: Operator, _: dict[int, Operator]
) -> list[Operator] | None:
    """Reshape before a FULLY_CONNECTED that flattens its input, or tf2onnx 1.17 drops its bias."""
    if model.type_of(op) != "FULLY_CONNECTED" or getattr(op.builtinOptions, "keepNumDims", False):
        return None
    source, width = op.inputs[0], model.shape(op.inputs[1])[-1]
    if len(model.shape(source)) == 2:
        return None
    rows = model.add_tensor("rows", (model.shape(op.outputs[0])[0], width), model.dtype(source))
    model.tensors[rows].quantization = model.tensors[source].quantization
    shape = model.add_constant("rows_shape", np.array([-1, width], np.int32))
    op.inputs[0] = rows
    return [model.make_op("RESHAPE", [source, shape], [rows]), op]
