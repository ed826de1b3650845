"""LiteRT's interpreter, with its default XNNPACK delegate or without."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from gatecast_stages.inference.islands import Node, float_islands
from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.runner import Array, Runner, fastest


class LiteRtRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self._delegate: bool = settings.options.get("delegate", True)
        self._interpreter = self._open(self._delegate, model_path=str(path))
        inputs = self._interpreter.get_input_details()
        self._inputs = [tensor["index"] for tensor in inputs]
        self._outputs = [tensor["index"] for tensor in self._interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None

    @property
    def runtime(self) -> str:
        plain = "" if self._delegate else " without XNNPACK"
        return f"litert{plain} {version('ai-edge-litert')}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, reset=True)

    def resume(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(inputs, reset=False)

    def _run(self, inputs: Sequence[Array], reset: bool) -> list[Array]:
        interpreter = self._interpreter
        # Not at load: the placeholder size of a free dimension may be too small for the graph.
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            _allocate(interpreter, self._inputs, inputs)
            self._shapes = shapes
        _invoke(interpreter, self._inputs, inputs, reset)
        return [_result(interpreter, index) for index in self._outputs]

    def for_another_thread(self) -> Self:
        return self.restarted()

    def execution(self) -> Execution:
        if self._shapes is None:  # The delegate is applied when tensors are first allocated.
            self._interpreter.allocate_tensors()
        ops, partitions, delegated = self._partitioning()
        nodes = [Node(op["op_name"], list(op["inputs"]), list(op["outputs"])) for op in ops]
        islands, pairs = float_islands(nodes, self._inputs, "QUANTIZE", "DEQUANTIZE")
        outside = Counter(op["op_name"] for op in ops if op["index"] not in delegated)
        return Execution(
            ops=Counter(node.type for node in nodes),
            delegate="XNNPACK" if self._delegate else None,
            partitions=partitions,
            outside=outside if self._delegate else {},
            islands=islands,
            unfused_pairs=pairs,
        )

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        """Time each op as a model of its own, since the Python package has no profiler: on its real
        inputs, and inside the delegate only if the whole model has it there."""
        from gatecast_stages.litert.flatbuffer import Flatbuffer
        from gatecast_stages.litert.slices import slices

        LiteRtRunner.run(self, inputs)
        _, _, delegated = self._partitioning()
        model, traced = Flatbuffer.read(self.path), self._traced(inputs)
        layers = []
        for piece in slices(model, traced.get_tensor, delegated):
            interpreter = self._open(piece.index in delegated, model_content=piece.content)
            indices = [tensor["index"] for tensor in interpreter.get_input_details()]
            with suppress(RuntimeError, ValueError):  # Such as an op that needs a resource.
                _allocate(interpreter, indices, piece.inputs)
                _invoke(interpreter, indices, piece.inputs)
                ms = 1000 * fastest(interpreter.invoke)
                layers.append(Layer(name=piece.name, type=piece.type, ms=ms))
        return layers

    def tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        traced = self._traced(inputs)
        computed = {index for op in traced._get_ops_details() for index in op["outputs"]}
        found = {}
        for tensor in traced.get_tensor_details():
            scale, zero = tensor["quantization"]
            if tensor["index"] in computed and (scale or np.dtype(tensor["dtype"]).kind == "f"):
                with suppress(ValueError):  # An empty tensor has no data to read.
                    value = traced.get_tensor(tensor["index"]).astype(np.float32)
                    found[tensor["name"]] = (value - zero) * scale if scale else value
        return found

    def _open(self, delegate: bool, **model: Any) -> Any:
        kinds = OpResolverType
        resolver = kinds.AUTO if delegate else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        threads = self.settings.threads
        return Interpreter(**model, num_threads=threads, experimental_op_resolver_type=resolver)

    def _traced(self, inputs: Sequence[Array]) -> Any:
        """An interpreter that has run, and still holds every tensor."""
        traced = self._open(
            False, model_path=str(self.path), experimental_preserve_all_tensors=True
        )
        _allocate(traced, self._inputs, inputs)
        _invoke(traced, self._inputs, inputs)
        return traced

    def _partitioning(self) -> tuple[list[dict[str, Any]], int, set[int]]:
        """The ops, the number of partitions, and the indices of the ops inside them."""
        # The details list every original op, and then one DELEGATE node for each partition.
        details = self._interpreter._get_ops_details()
        ops = [op for op in details if op["op_name"] != "DELEGATE"]
        partitions = [op for op in details if op["op_name"] == "DELEGATE"]
        producers = {tensor: op for op in ops for tensor in op["outputs"]}
        delegated: set[int] = set()
        for partition in partitions:
            boundary, frontier = set(partition["inputs"]), list(partition["outputs"])
            while frontier:
                op = producers.get(frontier.pop())
                if op and op["index"] not in delegated:
                    delegated.add(op["index"])
                    frontier += (tensor for tensor in op["inputs"] if tensor not in boundary)
        return ops, len(partitions), delegated


def _result(interpreter: Any, index: int) -> Any:
    """Read an output. `get_tensor` refuses an empty one, as when a detector finds nothing."""
    try:
        return interpreter.get_tensor(index)
    except ValueError:
        port = next(port for port in interpreter.get_output_details() if port["index"] == index)
        if port["shape"].all():
            raise
        return np.empty(port["shape"], port["dtype"])


def _allocate(interpreter: Any, indices: Sequence[int], inputs: Sequence[Array]) -> None:
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, np.array(array.shape, np.int32))
    interpreter.allocate_tensors()


def _invoke(
    interpreter: Any, indices: Sequence[int], inputs: Sequence[Array], reset: bool = True
) -> None:
    for index, array in zip(indices, inputs, strict=True):
        interpreter.set_tensor(index, array)
    if reset:  # A fused LSTM starts from where the last call ended.
        interpreter.reset_all_variables()
    interpreter.invoke()
