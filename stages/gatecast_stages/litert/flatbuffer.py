"""A `.tflite` file as objects that can be edited."""

import copy
import pickle
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import flatbuffers  # type: ignore[import-untyped]
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array

Operator = Any
"""The schema's generated classes have no annotations."""

OP_NAMES: dict[int, str] = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
DTYPES: dict[int, str] = {
    code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
}
_DTYPE_CODES = {name: code for code, name in DTYPES.items()}
_LAST_SHORT_OPCODE = 127
_ALIGNMENT = 16


class _AlignedBuffer(schema.BufferT):
    """A buffer with the alignment that the schema promises. Its Python packer gives 4 bytes."""

    def Pack(self, builder: Any) -> Any:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class Flatbuffer:
    """A model whose tensors are addressed by their index in the main subgraph, as in the file."""

    def __init__(self, model: Any, attachments: Mapping[str, bytes] | None = None) -> None:
        self.model = model
        self.attachments = dict(attachments or {})
        """The files that the metadata names, such as labels. A zip behind the model holds them."""
        for code in model.operatorCodes or ():
            # An older file has only the short code. The quantizer would take each op for an ADD.
            code.builtinCode = flatbuffer_utils.get_builtin_code_from_operator_code(code)
        signatures = model.signatureDefs = model.signatureDefs or []
        self.signature = next(
            (s for s in signatures if s.signatureKey == b"serving_default"),
            signatures[0] if signatures else None,
        )
        self.subgraph = model.subgraphs[self.signature.subgraphIndex if self.signature else 0]
        self.tensors: list[Any] = self.subgraph.tensors
        self._names: set[bytes] = set()
        # The quantizer and our `Graph` know tensors by name. The interface has first pick.
        interface = [self.tensors[i] for i in (*self.subgraph.inputs, *self.subgraph.outputs)]
        everything = (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors)
        for tensor in {id(t): t for t in (*interface, *everything)}.values():
            tensor.name = self._unique(tensor.name or b"tensor")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a model, with any weights behind the flatbuffer, which repacking would lose."""
        data = path.read_bytes()
        try:
            if not schema.Model.ModelBufferHasIdentifier(data, 0):
                raise ValueError
            root = schema.Model.GetRootAs(data)
            buffers = map(root.Buffers, range(root.BuffersLength()))
            if any(buffer.Offset() + buffer.Size() > len(data) for buffer in buffers):
                raise ValueError
            return cls(flatbuffer_utils.read_model_from_bytearray(data), _attachments(path))
        except (struct.error, ValueError, TypeError, IndexError):
            raise InputError(f"{path.name} is cut short, or is not a LiteRT model") from None

    def copy(self) -> Self:
        """Copy all but the weights, which edits replace and never change."""
        skeleton = copy.copy(self.model)
        skeleton.buffers = None
        model = pickle.loads(pickle.dumps(skeleton))  # Ten times as fast as `deepcopy`.
        model.buffers = [copy.copy(buffer) for buffer in self.model.buffers]
        return type(self)(model, self.attachments)

    def write(self, path: Path) -> None:
        path.write_bytes(self._packed())
        if self.attachments:
            with zipfile.ZipFile(path, "a") as archive:
                for name, content in self.attachments.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # Uncompressed, and undated.

    def _packed(self) -> memoryview:
        model = copy.copy(self.model)
        # The packer would go through anything but an array byte by byte.
        model.buffers = [
            _AlignedBuffer(None if buffer.data is None else np.frombuffer(buffer.data, np.uint8))
            for buffer in model.buffers
        ]
        # A builder that has to grow copies all the weights again, each time.
        weights = sum(np.size(buffer.data) for buffer in model.buffers)
        if weights >= flatbuffers.Builder.MAX_BUFFER_SIZE:
            raise InputError("a LiteRT model of over 2 GB cannot be edited. Choose an ONNX target")
        room = weights + 512 * (len(self.tensors) + len(self.ops) + 1)
        builder = flatbuffers.Builder(min(room, flatbuffers.Builder.MAX_BUFFER_SIZE - 1))
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return memoryview(builder.Bytes)[builder.Head() :]

    @property
    def ops(self) -> list[Operator]:
        ops: list[Operator] = self.subgraph.operators
        return ops

    def type_of(self, op: Operator) -> str:
        code = self.model.operatorCodes[op.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode())
        return OP_NAMES[flatbuffer_utils.get_builtin_code_from_operator_code(code)]

    def name(self, tensor: int) -> str:
        return str(self.tensors[tensor].name.decode(errors="replace"))

    def dtype(self, tensor: int) -> str:
        return DTYPES[self.tensors[tensor].type]

    def shape(self, tensor: int) -> tuple[int | None, ...]:
        dims = self.tensors[tensor].shapeSignature or self.tensors[tensor].shape or ()
        return tuple(None if dim < 0 else int(dim) for dim in dims)

    def is_constant(self, tensor: int) -> bool:
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return data is not None and len(data) > 0

    def constant(self, tensor: int) -> Array:
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return np.frombuffer(data, self.dtype(tensor)).reshape(self.tensors[tensor].shape or ())

    def is_non_negative(self, op: Operator) -> bool:
        kinds = schema.ActivationFunctionType
        fused = getattr(op.builtinOptions, "fusedActivationFunction", kinds.NONE)
        return fused in (kinds.RELU, kinds.RELU6) or self.type_of(op) in (
            "RELU", "RELU6", "RELU_0_TO_1", "LOGISTIC", "SOFTMAX",
        )  # fmt: skip

    def is_bounded(self, op: Operator) -> bool:
        kinds = schema.ActivationFunctionType
        fused = getattr(op.builtinOptions, "fusedActivationFunction", kinds.NONE)
        return fused not in (kinds.NONE, kinds.RELU) or self.type_of(op) in (
            "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "LOGISTIC", "TANH",
        )  # fmt: skip

    def add_tensor(self, name: str, shape: Sequence[int | None], dtype: str = "float32") -> int:
        tensor = schema.TensorT()
        tensor.name = self._unique(name.encode())
        tensor.type = _DTYPE_CODES[dtype]
        self.tensors.append(tensor)
        self.set_shape(len(self.tensors) - 1, shape)
        return len(self.tensors) - 1

    def set_shape(self, tensor: int, shape: Sequence[int | None]) -> None:
        self.tensors[tensor].shape = [1 if dim is None else dim for dim in shape]
        free = [-1 if dim is None else dim for dim in shape] if None in shape else None
        self.tensors[tensor].shapeSignature = free

    def add_constant(self, name: str, value: Array) -> int:
        index = self.add_tensor(name, value.shape, value.dtype.name)
        self.set_constant(index, value)
        return index

    def set_constant(self, tensor: int, value: Array) -> None:
        """Gives the tensor a buffer of its own, since the old one may be shared."""
        self.tensors[tensor].buffer, self.tensors[tensor].sparsity = len(self.model.buffers), None
        self.model.buffers.append(schema.BufferT(np.frombuffer(value.tobytes(), np.uint8)))

    def make_op(
        self, type_name: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None
    ) -> Operator:
        """Make an op, which the caller puts in its place."""
        builtin, codes = getattr(schema.BuiltinOperator, type_name), self.model.operatorCodes
        known = [flatbuffer_utils.get_builtin_code_from_operator_code(code) for code in codes]
        if builtin not in known:
            known.append(builtin)
            short = min(builtin, _LAST_SHORT_OPCODE)
            codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=builtin))
        op = schema.OperatorT(known.index(builtin), list(inputs), list(outputs))
        if options is not None:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        return op

    def prune(self) -> None:
        """Drop the ops that no output needs, and the weights that no op reads."""
        needed, kept = set(self.subgraph.outputs), []
        for op in reversed(self.ops):
            if not op.outputs or needed.intersection(op.outputs):
                kept.append(op)
                needed.update(op.inputs or (), op.outputs or (), op.intermediates or ())
        self.subgraph.operators = kept[::-1]
        order = sorted((needed | set(self.subgraph.inputs)) - {-1})
        self._renumber({old: new for new, old in enumerate(order)} | {-1: -1})
        self.tensors[:] = [self.tensors[old] for old in order]
        used = {tensor.buffer for subgraph in self.model.subgraphs for tensor in subgraph.tensors}
        used.update(entry.buffer for entry in self.model.metadata or ())
        for index, buffer in enumerate(self.model.buffers):
            if index not in used:
                buffer.data = None
        # A runtime refuses a model that so much as lists an op for which it has no kernel.
        everywhere = [op for subgraph in self.model.subgraphs for op in subgraph.operators or ()]
        codes = sorted({op.opcodeIndex for op in everywhere})
        self.model.operatorCodes = [self.model.operatorCodes[code] for code in codes]
        for op in everywhere:
            op.opcodeIndex = codes.index(op.opcodeIndex)

    def _renumber(self, new: dict[int, int]) -> None:
        for holder in (*self.ops, self.subgraph):
            for role in ("inputs", "outputs", "intermediates"):
                if indices := getattr(holder, role, None):
                    setattr(holder, role, [new[index] for index in indices])
        if self.signature:
            for entry in (*self.signature.inputs, *self.signature.outputs):
                entry.tensorIndex = new[entry.tensorIndex]

    def _unique(self, wanted: bytes) -> bytes:
        name, count = wanted, len(self._names)
        while name in self._names:
            count += 1
            name = b"%s_%d" % (wanted, count)
        self._names.add(name)
        return name


def _attachments(path: Path) -> dict[str, bytes]:
    """Read the files in the zip behind a model. Runtimes map them, and take no compressed one."""
    try:
        with zipfile.ZipFile(path) as archive:
            stored = (e for e in archive.infolist() if e.compress_type == zipfile.ZIP_STORED)
            return {entry.filename: archive.read(entry) for entry in stored}
    except zipfile.BadZipFile:
        return {}
