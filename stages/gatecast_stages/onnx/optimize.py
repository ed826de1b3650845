"""The `optimize` stage: constant folding and the usual fusions, by onnxslim."""

import onnx
import onnx_ir as ir
import onnxslim

from gatecast_stages.onnx.model import write
from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job


def run(job: Job[OptimizeOptions]) -> None:
    # Gemm fusion wraps a transformer's MatMuls in reshapes, which hides them from the runtime's
    # own attention and quantization fusions.
    slim = onnxslim.slim(onnx.load(job.model.path), skip_fusion_patterns=["FusionGemm"])
    write(ir.from_proto(slim), job.destination)
