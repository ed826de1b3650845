"""OpenVINO's runtime, on the CPU."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import openvino as ov

from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.openvino.graph import graph_of
from gatecast_stages.openvino.model import Model, core, name_of, nodes_of, read, settings_of
from gatecast_stages.runner import Array, Runner, repeats

_IDLE = ("Input", "Const", "Output")


class OpenVinoRunner(Runner):
    runtime = f"openvino {ov.__version__.partition('-')[0]}"

    def __init__(
        self, path: Path, settings: RuntimeSettings, model: Model = None, streams: int = 1
    ) -> None:
        """Loads the file, or else `model`. So many `streams` of calls can run at once."""
        super().__init__(path, settings)
        self._model, self._streams = read(path) if model is None else model, streams
        self._compiled = self._compile(self._model)
        self._request = self._compiled.create_infer_request()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return _call(self._request, inputs)

    def restarted(self) -> Self:
        return self

    def for_another_thread(self) -> Self:
        other = copy.copy(self)
        other._request = self._compiled.create_infer_request()
        return other

    def execution(self) -> Execution:
        nodes = self._compiled.get_runtime_model().get_ordered_ops()
        types = (_noted(node, "layerType") for node in nodes)
        return Execution(ops=Counter(type for type in types if type not in _IDLE))

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        request = self._compile(self._model, PERF_COUNT=True).create_infer_request()
        seconds, last = defaultdict[str, list[float]](list), dict[str, tuple[float, str]]()
        for count in repeats(at_most=12, seconds=0.3):
            _call(request, inputs)
            for one in (one for one in request.profiling_info if one.status == one.EXECUTED):
                # OpenVINO gives the mean of all calls so far, and the first ones are slow.
                total = one.real_time.total_seconds() * (count + 1)
                seconds[one.node_name].append(total - last.get(one.node_name, (0, ""))[0])
                last[one.node_name] = (total, one.node_type)
        return [
            Layer(
                name=name,
                type="MatMul" if type.startswith("FullyConnected") else type,
                ms=1000 * max(sorted(seconds[name])[(len(seconds[name]) - 1) // 2], 0),
                grouped=type == "GroupConvolution",
            )
            for name, (_, type) in last.items()
        ]

    def tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        names, request = self._traced
        return dict(zip(names, _call(request, inputs), strict=True))

    @cached_property
    def _traced(self) -> tuple[list[str], Any]:
        """The name of every activation, and a request that gives them all."""
        model = self._model.clone()
        graph = graph_of(model, {})
        values = {name_of(v): v for node in nodes_of(model).values() for v in node.outputs()}
        names = [name for name in graph.activations if name in graph.varying]
        traced = ov.Model([values[name] for name in names], model.get_parameters())
        return names, self._compile(traced).create_infer_request()

    def _compile(self, model: Model, **more: object) -> Any:
        config = {
            **settings_of(self._model),
            "NUM_STREAMS": self._streams,
            "INFERENCE_NUM_THREADS": self.settings.threads * self._streams,
            # Otherwise every process would take the same first core.
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        return core().compile_model(model, "CPU", config | more)


def _call(request: Any, inputs: Sequence[Array]) -> list[Array]:
    return list(request.infer(list(inputs), share_inputs=True).values())


def _noted(node: Any, key: str) -> str:
    return str(node.get_rt_info()[key].astype(str))
