"""Takes a LiteRT model with exposed activations to ONNX, which has a runtime for NVIDIA GPUs."""

import shutil

from gatecast_stages import litert, onnx
from gatecast_stages.gpu_calibration.exposing import GRAPH, REFERENCE
from gatecast_stages.options import Options
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.litert_to_onnx import convert


def run(job: Job[Options]) -> None:
    source, folder = job.sides["calibrate"], job.destination.parent
    convert(source / litert.FORMAT.filename, folder / onnx.FORMAT.filename)
    for name in (GRAPH, REFERENCE):
        shutil.copyfile(source / name, folder / name)
