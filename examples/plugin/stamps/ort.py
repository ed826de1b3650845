"""Converts, describes and runs `.ort` files. Only workers import this module."""

from pathlib import Path

import onnxruntime as ort

from gatecast_stages.artifact import Description, Signature, TensorSpec
from gatecast_stages.runner import Runner


def save(source, destination):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(destination)
    ort.InferenceSession(source, options)


def convert(job):
    save(job.model.path, job.destination)


def describe(path: Path) -> Description:
    session = ort.InferenceSession(path)
    inputs, outputs = (
        [TensorSpec(name=port.name, dtype="float32", shape=port.shape) for port in ports]
        for ports in (session.get_inputs(), session.get_outputs())
    )
    return Description(signature=Signature(inputs=inputs, outputs=outputs))


class OrtRunner(Runner):
    runtime = f"onnxruntime {ort.__version__}"

    def __init__(self, path, settings):
        super().__init__(path, settings)
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings.threads
        self._session = ort.InferenceSession(path, options)
        self._names = [port.name for port in self._session.get_inputs()]

    def run(self, inputs):
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
