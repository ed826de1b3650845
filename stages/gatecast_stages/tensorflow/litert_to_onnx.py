"""`convert: {to: onnx}` from LiteRT, by tf2onnx."""

import tempfile
from pathlib import Path

import tf2onnx

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import signature_of
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.onnx_result import NEWEST_OPSET, checked_opset, write_result
from gatecast_stages.tensorflow.options import ConvertOptions


def run(job: Job[ConvertOptions]) -> None:
    convert(job.model.path, job.destination, checked_opset(job.options.opset))


def convert(source: Path, destination: Path, opset: int = NEWEST_OPSET) -> None:
    """The result has the source's inputs and outputs, by name and in order."""
    model = Flatbuffer.read(source)
    signature = signature_of(model)
    tensors = map(model.name, model.subgraph.inputs)
    inputs = dict(zip((spec.name for spec in signature.inputs), tensors, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        # tf2onnx knows tensors by name, and does not find weights behind the flatbuffer.
        model.write(path := Path(folder, "model.tflite"))
        proto, _ = tf2onnx.convert.from_tflite(str(path), opset=opset)
    write_result(proto, signature, inputs, destination)
