"""A SavedModel in the user's own `libtensorflow`, called through the C API."""

import ctypes as c
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, StageError, reason_of
from gatecast_stages.messages.measurements import Layer, RuntimeSettings
from gatecast_stages.runner import Array, Runner, repeats
from gatecast_stages.tensorflow.runtimes import NO_WORK, wire

_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64",
    10: "bool", 19: "float16",
}  # fmt: skip
_DTYPE_CODES = {name: code for code, name in _DTYPES.items()}

# Field numbers, from TensorFlow's config.proto, meta_graph.proto and step_stats.proto.
_INTRA_OP_THREADS, _INTER_OP_THREADS = 2, 5
_SIGNATURES, _INPUTS, _OUTPUTS, _TENSOR_NAME = 5, 1, 2, 1
_COLLECTIONS, _BYTES_LIST, _VALUE = 4, 2, 1
_TRACE_LEVEL, _SOFTWARE_TRACE = 1, 1
_STEP_STATS, _DEVICES, _NODES, _MICROSECONDS, _LABEL = 1, 1, 2, 5, 8


class _Port(c.Structure):
    _fields_ = (("operation", c.c_void_p), ("index", c.c_int))


class _Buffer(c.Structure):
    _fields_ = (("data", c.c_void_p), ("length", c.c_size_t), ("deallocator", c.c_void_p))


_P, _INT, _SIZE, _TEXT, _BUFFER = c.c_void_p, c.c_int, c.c_size_t, c.c_char_p, c.POINTER(_Buffer)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "Version": (_TEXT,),
    "NewStatus": (_P,),
    "DeleteStatus": (None, _P),
    "GetCode": (_INT, _P),
    "Message": (_TEXT, _P),
    "NewGraph": (_P,),
    "NewBuffer": (_BUFFER,),
    "NewBufferFromString": (_BUFFER, _TEXT, _SIZE),
    "NewSessionOptions": (_P,),
    "SetConfig": (None, _P, _TEXT, _SIZE, _P),
    "LoadSessionFromSavedModel": (_P, _P, _P, _TEXT, _P, _INT, _P, _P, _P),
    "GraphOperationByName": (_P, _P, _TEXT),
    "AllocateTensor": (_P, _INT, _P, _INT, _SIZE),
    "DeleteTensor": (None, _P),
    "TensorData": (_P, _P),
    "TensorType": (_INT, _P),
    "NumDims": (_INT, _P),
    "Dim": (c.c_int64, _P, _INT),
    "SessionRun": (None, _P, _P, _P, _P, _INT, _P, _P, _INT, _P, _INT, _P, _P),
}
"""The result, and then the arguments."""


class LibTensorFlowRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        assert settings.signature
        self._tf = tf = _open_library(Path(settings.options["libtensorflow"]))
        options, self._graph, meta = tf.TF_NewSessionOptions(), tf.TF_NewGraph(), tf.TF_NewBuffer()
        config = wire.integers({_INTRA_OP_THREADS: settings.threads, _INTER_OP_THREADS: 1})
        self._checked(tf.TF_SetConfig, options, config, len(config))
        arguments = (options, None, bytes(path), (_TEXT * 1)(b"serve"), 1, self._graph, meta)
        self._session = self._checked(tf.TF_LoadSessionFromSavedModel, *arguments)
        signature = wire.fields(_chosen_signature(_content(meta)))
        self._inputs = self._ports(signature[_INPUTS], settings.signature.inputs)
        self._outputs = self._ports(signature[_OUTPUTS], settings.signature.outputs)

    @property
    def runtime(self) -> str:
        return f"libtensorflow {self._tf.TF_Version().decode()}"

    def run(self, inputs: Sequence[Array], trace: tuple[Any, Any] = (None, None)) -> list[Array]:
        given, taken = (_P * len(inputs))(*map(self._tensor, inputs)), (_P * len(self._outputs))()
        ports = (self._inputs, given, len(given), self._outputs, taken, len(taken), None, 0)
        try:
            self._checked(self._tf.TF_SessionRun, self._session, trace[0], *ports, trace[1])
            return [self._array(tensor) for tensor in taken]
        finally:
            for tensor in filter(None, (*given, *taken)):
                self._tf.TF_DeleteTensor(tensor)

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        request = wire.integers({_TRACE_LEVEL: _SOFTWARE_TRACE})
        options = self._tf.TF_NewBufferFromString(request, len(request))
        runs: dict[tuple[str, str], list[float]] = defaultdict(list)
        for _ in repeats(at_most=8, seconds=0.3):
            self.run(inputs, (options, metadata := self._tf.TF_NewBuffer()))
            step = b"".join(wire.fields(_content(metadata))[_STEP_STATS])
            totals: dict[tuple[str, str], float] = defaultdict(float)
            for device in wire.fields(step)[_DEVICES]:
                for node in map(wire.fields, wire.fields(device)[_NODES]):
                    if label := re.search(r"(\S+) = (\w+)\(", b"".join(node[_LABEL]).decode()):
                        totals[label[1], label[2]] += sum(node[_MICROSECONDS]) / 1000
            for key, ms in totals.items():
                runs[key].append(ms)
        layers = (Layer(name=name, type=type, ms=min(ms)) for (name, type), ms in runs.items())
        return [layer for layer in layers if layer.type not in NO_WORK]

    def _ports(self, entries: list[bytes], specs: Sequence[TensorSpec]) -> Any:
        infos, ports = wire.mapping(entries), (_Port * len(specs))()
        for port, spec in zip(ports, specs, strict=True):
            name, _, index = wire.fields(infos[spec.name])[_TENSOR_NAME][0].partition(b":")
            port.operation = self._tf.TF_GraphOperationByName(self._graph, name)
            port.index = int(index or 0)
        return ports

    def _tensor(self, array: Array) -> int:
        array, dims = np.require(array, requirements="C"), (c.c_int64 * array.ndim)(*array.shape)
        code = _DTYPE_CODES[array.dtype.name]
        tensor: int = self._tf.TF_AllocateTensor(code, dims, array.ndim, array.nbytes)
        c.memmove(self._tf.TF_TensorData(tensor), array.ctypes.data, array.nbytes)
        return tensor

    def _array(self, tensor: int | None) -> Array:
        shape = [self._tf.TF_Dim(tensor, axis) for axis in range(self._tf.TF_NumDims(tensor))]
        array = np.empty(shape, _DTYPES[self._tf.TF_TensorType(tensor)])
        c.memmove(array.ctypes.data, self._tf.TF_TensorData(tensor), array.nbytes)
        return array

    def _checked(self, function: Any, *arguments: object) -> Any:
        status = self._tf.TF_NewStatus()
        try:
            result = function(*arguments, status)
            if self._tf.TF_GetCode(status):
                message = " ".join(self._tf.TF_Message(status).decode(errors="replace").split())
                raise StageError(f"{self.runtime}: {reason_of(message)}")
            return result
        finally:
            self._tf.TF_DeleteStatus(status)


def _open_library(path: Path) -> Any:
    try:
        library = c.CDLL(str(path))
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, f"TF_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        message = f"gate.runtime.libtensorflow: {path.name} does not give TensorFlow's C API"
        raise InputError(f"{message}: {error}") from None
    return library


def _chosen_signature(meta_graph: bytes) -> bytes:
    """The one that `tensorflow.saved_model` noted, or else the default or only one."""
    fields = wire.fields(meta_graph)
    signatures, key = wire.mapping(fields[_SIGNATURES]), "serving_default"
    if noted := wire.mapping(fields[_COLLECTIONS]).get("gatecast_interface"):
        key = json.loads(wire.fields(wire.fields(noted)[_BYTES_LIST][0])[_VALUE][0])["key"]
    return signatures.get(key) or signatures[min(k for k in signatures if not k.startswith("__"))]


def _content(buffer: Any) -> bytes:
    return c.string_at(buffer.contents.data, buffer.contents.length)
