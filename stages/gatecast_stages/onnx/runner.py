"""ONNX Runtime."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxruntime as ort

from gatecast_stages.measurements import Execution, RuntimeSettings
from gatecast_stages.runner import Array, Runner


class OnnxRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self._session = self._open(self._options())
        self._names = [value.name for value in self._session.get_inputs()]

    @property
    def runtime(self) -> str:
        return f"onnxruntime {ort.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self._session.run(None, dict(zip(self._names, inputs, strict=True))))

    def execution(self) -> Execution:
        with tempfile.TemporaryDirectory() as folder:
            options = self._options()
            options.optimized_model_filepath = f"{folder}/model.onnx"
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            self._open(options)
            graph = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
        return Execution(ops=Counter(node.op_type for node in graph.node))

    def _options(self) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        options.inter_op_num_threads = 1
        # An idle thread that spins would take a core from the other model in the gate.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _open(self, options: ort.SessionOptions) -> ort.InferenceSession:
        return ort.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
