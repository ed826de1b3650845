"""LiteRT.js."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gatecast_stages.artifact import Signature
from gatecast_stages.browser.runner import WebRunner
from gatecast_stages.browser.tab import TURN, Tab
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import signature_of
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.litert.slices import Slice, slices
from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.runner import Array

_PORT_TYPES = ("float32", "int32", "uint8")
_CUSTOM_OPS = {"TFLite_Detection_PostProcess", "AudioSpectrogram", "Mfcc"}


class LiteRtWebRunner(WebRunner):
    format = "litert"

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        model = Flatbuffer.read(path)
        _check_graph(model)
        _check_ports(signature := signature_of(model))
        self.input_names = [spec.name for spec in signature.inputs]
        self.output_names = [spec.name for spec in signature.outputs]
        ends = zip(self.output_names, model.subgraph.outputs, strict=True)
        self._held_sizes = {
            name: tuple(model.tensors[y].shape) for name, y in ends if None in model.shape(y)
        }
        """For each output of a free size, the size that the file holds in its place."""

    def open_in(self, tab: Tab) -> int:
        return tab.open(self.path, {})

    def check(self, inputs: Sequence[Array]) -> None:
        """LiteRT.js gives an output the room that the file names, and writes past its end."""
        outputs = self._native.run(inputs) if self._held_sizes else ()
        for name, y in zip(self.output_names, outputs, strict=False):
            if (held := self._held_sizes.get(name, y.shape)) != y.shape:
                raise InputError(
                    f'LiteRT.js cannot run a model whose output "{name}" has a free size: it has '
                    f"room for {list(held)}, and needs {list(y.shape)}. Choose an ONNX target"
                )

    def execution(self) -> Execution:
        """LiteRT.js says only whether its delegate took every op. Where it did not, those that
        this machine's XNNPACK refuses stand for the ones that it left."""
        native = self._native.execution()
        with TURN:
            tab, id = self.opened()
            if tab.call("delegated", id=id):
                return native.model_copy(update={"outside": {}, "partitions": 1})
        return native

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        """Times each op in the browser as a model of its own, since LiteRT.js has no profiler."""
        layers = []
        for piece in self._native.slices(inputs) if self.browser.backend == "wasm" else ():
            with TURN, suppress(StageError):  # Such as an op that needs a resource.
                ms = self.tab.time_slice(piece.content, piece.inputs)
                layers.append(Layer(name=piece.name, type=piece.type, ms=ms))
        return layers

    @cached_property
    def _native(self) -> "_Native":
        return _Native(self.path, RuntimeSettings())


class _Native(LiteRtRunner):
    def slices(self, inputs: Sequence[Array]) -> Iterator[Slice]:
        """Cuts the model into ops, each with the inputs that it gets."""
        self.run(inputs)
        _, _, delegated = self._partitioning()
        return slices(Flatbuffer.read(self.path), self._traced(inputs).get_tensor, delegated)


def _check_graph(model: Flatbuffer) -> None:
    """LiteRT.js 2.5 skips a custom op that it lacks, without a word, and crashes on a variable."""
    ops = (op for graph in model.model.subgraphs for op in graph.operators or ())
    codes = model.model.operatorCodes
    custom = {model.type_of(op) for op in ops if codes[op.opcodeIndex].customCode}
    if lacking := sorted(custom - _CUSTOM_OPS):
        raise StageError(f"LiteRT.js has no kernel for {', '.join(lacking)}. Choose an ONNX target")
    if any(tensor.isVariable for tensor in model.tensors):
        raise StageError(
            "LiteRT.js cannot load a fused recurrent layer, which keeps its state in a variable "
            "tensor. Choose an ONNX target"
        )


def _check_ports(signature: Signature) -> None:
    """Refuses what LiteRT.js 2.5 refuses at a model's two ends, and says what to do about it."""
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype not in _PORT_TYPES:
            raise InputError(
                f"LiteRT.js cannot run a model with {spec}, since its tensors are only of "
                f"{', '.join(_PORT_TYPES)}. Choose an ONNX target, or another `io`, "
                "or fix that input to a `value` under `inputs`"
            )
    for spec in signature.inputs:
        if not all(isinstance(dim, int) for dim in spec.shape):
            raise InputError(
                f"LiteRT.js cannot run a model with a free dimension, as in {spec}. "
                "Give that input a fixed `shape` under `inputs`, or choose an ONNX target"
            )
