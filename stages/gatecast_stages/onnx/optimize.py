"""The `optimize` stage: constant folding and the usual fusions, by onnxslim."""

import onnx
import onnxslim

from gatecast_stages.onnx.model import is_large, write_proto
from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job


def run(job: Job[OptimizeOptions]) -> None:
    # Gemm fusion wraps a transformer's MatMuls in reshapes, which hides them from the runtime's
    # own attention and quantization fusions.
    slim = onnxslim.slim(onnx.load(job.model.path), skip_fusion_patterns=["FusionGemm"])
    write_proto(slim, job.destination, is_large(job.model.path))
