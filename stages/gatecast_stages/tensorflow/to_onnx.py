"""`convert: {to: onnx}` from a SavedModel, by tf2onnx."""

import tf2onnx

from gatecast_stages.stage import Job
from gatecast_stages.tensorflow import fake_quant
from gatecast_stages.tensorflow.freezing import freeze
from gatecast_stages.tensorflow.onnx_result import checked_opset, write_result
from gatecast_stages.tensorflow.options import ConvertOptions
from gatecast_stages.tensorflow.saved_model import SavedModel


def run(job: Job[ConvertOptions]) -> None:
    flat = freeze(job.model.path, SavedModel.read(job.model.path))
    proto, _ = tf2onnx.convert.from_graph_def(
        flat.graph,
        name="model",
        input_names=list(flat.inputs.values()),
        output_names=list(flat.outputs.values()),
        opset=checked_opset(job.options.opset),
        custom_op_handlers=dict.fromkeys(fake_quant.OPS, (fake_quant.convert, [])),
    )
    write_result(proto, job.model.signature, flat.inputs, job.destination)
