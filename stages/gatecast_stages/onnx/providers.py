"""Opens a session on an execution provider, and makes sure that the provider does the work.

ONNX Runtime goes on with the CPU when a provider does not start, takes no op or fails in a call.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime as ort

from gatecast_stages.errors import InputError

CPU = "CPUExecutionProvider"


class ProviderSession:
    """Off the CPU, the first call is profiled, which shows where each op ran."""

    def __init__(
        self,
        model: str | bytes,
        options: Any,
        provider: str,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self._provider, self._folder = provider, None
        if provider != CPU and not options.enable_profiling:
            self._folder = tempfile.TemporaryDirectory()
            options.enable_profiling = True
            options.profile_file_prefix = f"{self._folder.name}/profile"
        providers = {provider: settings or {}, CPU: {}}
        self.session = ort.InferenceSession(model, options, providers=list(providers.items()))
        self.session.disable_fallback()
        if provider not in self.session.get_providers():
            raise InputError(f"{provider} did not start. Check its drivers, or use the CPU")
        self.input_names = [value.name for value in self.session.get_inputs()]

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        outputs = list(self.session.run(None, inputs))
        if self._folder:
            self._check(json.loads(Path(self.session.end_profiling()).read_text()))
            self._folder = None
        return outputs

    def _check(self, events: list[dict[str, Any]]) -> None:
        ops = (event.get("args", {}) for event in events)
        taken = (op["op_name"] for op in ops if op.get("provider") == self._provider)
        if all(name.startswith("Memcpy") for name in taken):
            raise InputError(
                f"{self._provider} took no op of the model, so all of it ran on the CPU. "
                "Choose a provider that has the model's ops and types, or use the CPU"
            )
