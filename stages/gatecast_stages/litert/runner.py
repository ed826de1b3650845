"""LiteRT's interpreter, with its default XNNPACK delegate."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Self

from ai_edge_litert.interpreter import Interpreter

from gatecast_stages.measurements import Execution, RuntimeSettings
from gatecast_stages.runner import Array, Runner


class LiteRtRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self._interpreter = Interpreter(str(path), num_threads=settings.threads)
        inputs = self._interpreter.get_input_details()
        self._inputs = [tensor["index"] for tensor in inputs]
        self._outputs = [tensor["index"] for tensor in self._interpreter.get_output_details()]
        self._shapes = [tuple(tensor["shape"]) for tensor in inputs]
        self._allocated = False

    @property
    def runtime(self) -> str:
        return f"litert {version('ai-edge-litert')}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self._interpreter
        shapes = [array.shape for array in inputs]
        # Not at load: the placeholder size of a free dimension may be too small for the graph.
        if shapes != self._shapes or not self._allocated:
            for index, shape in zip(self._inputs, shapes, strict=True):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            self._shapes, self._allocated = shapes, True
        for index, array in zip(self._inputs, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._outputs]

    def for_another_thread(self) -> Self:
        return type(self)(self.path, self.settings)

    def execution(self) -> Execution:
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
        return Execution(
            ops=Counter(op["op_name"] for op in ops),
            delegate="XNNPACK",
            partitions=len(partitions),
            outside=Counter(op["op_name"] for op in ops if op["index"] not in delegated),
        )
