"""ONNX Runtime."""

import glob
import tempfile
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.inference.islands import Node, float_islands
from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.onnx import introspection
from gatecast_stages.onnx.providers import CPU, ProviderSession
from gatecast_stages.runner import Array, Runner, repeats

ONE_SESSION_BYTES = 500_000_000
"""Past this, a model's session is closed while another one looks inside it."""


class OnnxRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings, content: bytes | None = None) -> None:
        """Open the model in the file, or else the one in `content`."""
        super().__init__(path, settings)
        self._model = content or str(path)
        self._provider = settings.options.get("provider") or CPU
        if self._provider not in (available := ort.get_available_providers()):
            raise InputError(
                f'gate.runtime: {self.runtime} has no provider "{self._provider}". '
                + suggest(self._provider, available)
            )
        if self._provider != CPU and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # Finds the CUDA libraries that were installed as wheels.
        self._names = self._session.input_names

    @property
    def runtime(self) -> str:
        provider = "" if self._provider == CPU else f" on {self._provider}"
        return f"onnxruntime{provider} {ort.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._session.run(self._named(inputs))

    def execution(self) -> Execution:
        with tempfile.TemporaryDirectory() as folder:
            self._make_room()
            self._open(options := self._saving_options(folder))
            graph = introspection.skeleton(options.optimized_model_filepath)
        nodes = [Node(node.op_type, node.input, node.output) for node in graph.node]
        islands, pairs = float_islands(nodes, self._names, "QuantizeLinear", "DequantizeLinear")
        ops = Counter(node.type for node in nodes)
        return Execution(ops=ops, islands=islands, unfused_pairs=pairs)

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        with tempfile.TemporaryDirectory() as folder:
            options = self._saving_options(folder)
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            self._make_room()
            session = self._open(options).session
            for _ in repeats(at_most=12, seconds=0.3):
                session.run(None, self._named(inputs))
            return introspection.layers(
                Path(session.end_profiling()),
                executed=introspection.skeleton(options.optimized_model_filepath),
                written=introspection.skeleton(self.path),
            )

    def tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        session, stands_for = self._traced
        values = session.run(list(stands_for.values()), self._named(inputs))
        named = zip(stands_for, values, strict=True)
        return {name: v for name, v in named if hasattr(v, "dtype") and v.dtype.kind == "f"}

    @cached_property
    def _session(self) -> ProviderSession:
        return self._open(self._options())

    @cached_property
    def _traced(self) -> tuple[Any, dict[str, str]]:
        """A session that gives every activation, and the output that holds each."""
        model = onnx.load(self.path, load_external_data=False)
        stands_for = introspection.expose_activations(model.graph)
        options = self._options()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.path.parent)
        )
        self._make_room()
        return ort.InferenceSession(model.SerializeToString(), options, providers=[CPU]), stands_for

    def _make_room(self) -> None:
        """Close a large model's session, which holds all weights. The next `run` opens it."""
        files = self.path.parent.glob(f"{glob.escape(self.path.name)}*")
        if sum(file.stat().st_size for file in files) > ONE_SESSION_BYTES:
            vars(self).pop("_session", None)

    def _named(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._names, inputs, strict=True))

    def _options(self) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        options.inter_op_num_threads = 1
        # An idle thread that spins would take a core from the other model in the gate.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _saving_options(self, folder: str) -> Any:
        options = self._options()
        options.log_severity_level = 3  # It warns that the saved graph suits this CPU only.
        options.optimized_model_filepath = f"{folder}/model.onnx"
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        return options

    def _open(self, options: Any) -> ProviderSession:
        return ProviderSession(self._model, options, self._provider)
