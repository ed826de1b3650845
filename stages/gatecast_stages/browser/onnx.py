"""onnxruntime-web."""

import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import ExternalDataInfo, _get_all_tensors, uses_external_data

from gatecast_stages.browser.runner import WebRunner
from gatecast_stages.browser.tab import TURN, Tab
from gatecast_stages.errors import InputError
from gatecast_stages.messages.measurements import Execution, Layer, Loaded, RuntimeSettings
from gatecast_stages.onnx import introspection
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.runner import Array


class OnnxWebRunner(WebRunner):
    format = "onnx"

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        model = onnx.load(path, load_external_data=False)
        constants = {tensor.name for tensor in model.graph.initializer}
        self.input_names = [x.name for x in model.graph.input if x.name not in constants]
        self.output_names = [y.name for y in model.graph.output]
        outside = filter(uses_external_data, _get_all_tensors(model))
        names = {ExternalDataInfo(tensor).location for tensor in outside}
        self._weights = {name: path.parent / name for name in names}

    def open_in(self, tab: Tab, profiled: bool = False) -> int:
        return tab.open(self.path, self._weights, profiled=profiled)

    def cold_start(self, load_seconds: float, inputs: Sequence[Array]) -> Loaded:
        loaded = super().cold_start(load_seconds, inputs)
        if self.browser.backend != "wasm":  # The ops that a backend lacks go to the CPU unasked.
            ops = (event.get("args", {}) for event in self._events(inputs))
            taken = (op["op_name"] for op in ops if op.get("provider", "CPU")[:3] != "CPU")
            if all(name.startswith("Memcpy") for name in taken):
                raise InputError(
                    f"{self.browser.backend} took no op of the model, so all of it ran on the CPU. "
                    "Leave out gate.runtime.browser.backend"
                )
        return loaded

    def execution(self) -> Execution:
        """Takes the ops from the browser's profile. The web build cannot save its graph, so the
        float islands come from this machine's, which fuses quantized ops by the same rules."""
        native = OnnxRunner(self.path, RuntimeSettings()).execution()
        layers = self.profile(self.inputs) if self.inputs else []
        ops = Counter(layer.type for layer in layers) or native.ops
        islands = {type: number for type, number in native.islands.items() if type in ops}
        return Execution(ops=ops, islands=islands, unfused_pairs=native.unfused_pairs)

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        graph = introspection.skeleton(self.path)
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(self._events(inputs), file)
            file.flush()
            return introspection.layers(Path(file.name), executed=graph, written=graph)

    def _events(self, inputs: Sequence[Array]) -> list[dict[str, Any]]:
        with TURN:
            tab = self.tab
            id = self.open_in(tab, profiled=True)
            tab.unused.append(id)
            tab.feed(id, dict(zip(self.input_names, inputs, strict=True)))
            return list(json.loads(tab.call("profile", id=id)))
