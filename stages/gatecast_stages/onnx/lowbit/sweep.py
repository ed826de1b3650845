"""Takes samples through a model a layer at a time, so that each layer can be given other weights.

The layers are computed here. ONNX Runtime runs the ops between them, in small sessions.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gatecast_stages.graph import Op
from gatecast_stages.onnx.lowbit.matrices import Matrix
from gatecast_stages.onnx.lowbit.products import product, session_of
from gatecast_stages.onnx.model import graph_of
from gatecast_stages.onnx.nodes import values_of
from gatecast_stages.runner import Array

State = dict[str, Any]
"""One sample's tensors that are still needed. A layer's result is a function until it is read."""


def read(state: State, name: str) -> Array:
    if callable(state[name]):
        state[name] = state[name]()
    return state[name]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Reader:
    """A layer or a lookup."""

    node: ir.Node
    matrix: Matrix

    @property
    def is_lookup(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def input(self) -> str:
        value = self.node.inputs[int(self.is_lookup)]
        return str(value and value.name)

    def apply(self, weights: Array, states: Iterable[State]) -> None:
        """Gives each state this op's result, for these weights."""
        compute = partial(_entries if self.is_lookup else _product, weights)
        for state in states:
            state[str(self.node.outputs[0].name)] = partial(compute, state[self.input])


def _entries(weights: Array, places: Array) -> Array:
    return np.ascontiguousarray(weights.T[places])


def _product(weights: Array, data: Array) -> Array:
    rows = product(data.reshape(-1, len(weights)), weights)
    return rows.reshape(*data.shape[:-1], weights.shape[1])


@dataclass(frozen=True)
class Stop:
    """A tensor at which the samples wait, with the layers that read it."""

    tensor: str
    readers: tuple[Reader, ...]
    advance: Callable[[State], None]
    """Brings a state here from the stop before."""


class Sweep:
    def __init__(self, model: ir.Model, matrices: Sequence[Matrix], end: str | None = None) -> None:
        """The last stop is at the tensor `end`, if one is given."""
        self._model, self._graph = model, graph_of(model)
        self._varying = self._graph.varying
        readers = {node: Reader(node, m) for m in matrices for node in (*m.layers, *m.lookups)}
        self._stops: dict[str, list[Reader]] = {}
        for reader in (readers[node] for node in model.graph if node in readers):
            if reader.input in self._varying:
                self._stops.setdefault(reader.input, []).append(reader)
        if end:
            self._stops.setdefault(end, [])

    def __len__(self) -> int:
        return len(self._stops)

    def __iter__(self) -> Iterator[Stop]:
        known, legs = set(self._graph.inputs), []
        for tensor, readers in self._stops.items():
            legs.append(ops := self._between(known, tensor))
            known.update(self._varying.intersection(name for op in ops for name in op.outputs))
            known.update(str(reader.node.outputs[0].name) for reader in readers)
        last_read = {
            name: place
            for place, (tensor, ops) in enumerate(zip(self._stops, legs, strict=True))
            for name in (tensor, *(name for op in ops for name in op.inputs))
        }
        for place, (tensor, readers) in enumerate(self._stops.items()):
            kept = {tensor, *(n for n in self._varying if last_read.get(n, 0) > place)}
            yield Stop(tensor, tuple(readers), _Leg(self._model, legs[place], tensor, kept))

    def _between(self, known: Collection[str], tensor: str) -> list[Op]:
        """The ops that make a tensor from the known ones, in running order."""
        wanted, ops = {tensor}, []
        for op in reversed(self._graph.ops):
            if any(name in wanted and name not in known for name in op.outputs):
                wanted.update(op.inputs)
                ops.append(op)
        return ops[::-1]


class _Leg:
    """The ops between two stops."""

    def __init__(self, model: ir.Model, ops: Sequence[Op], end: str, kept: Collection[str]) -> None:
        made = dict.fromkeys(name for op in ops for name in op.outputs)
        self._model, self._end, self._kept = model, end, kept
        self._ops = {op.name for op in ops}
        self._given = {name for op in ops for name in op.inputs if name not in made}
        self._results = [name for name in made if name in kept]
        self._session: Any = None

    def __call__(self, state: State) -> None:
        if self._ops:
            given = {name: read(state, name) for name in self._given if name in state}
            self._session = self._session or self._open(given)
            state.update(zip(self._results, self._session.run(None, given), strict=True))
        read(state, self._end)
        for name in [name for name in state if name not in self._kept]:
            del state[name]

    def _open(self, given: Mapping[str, Any]) -> Any:
        model, graph = self._model, onnx.GraphProto(name="leg")
        graph.node.extend(ir.serde.serialize_node(n) for n in model.graph if n.name in self._ops)
        graph.input.extend(_declared(name, value) for name, value in given.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._results)
        for name in self._given - set(given):
            tensor = model.graph.initializers[name].const_value
            assert tensor is not None
            graph.initializer.append(onnx.numpy_helper.from_array(values_of(tensor), name))
        proto = onnx.helper.make_model(
            graph,
            ir_version=model.ir_version,
            opset_imports=[onnx.helper.make_opsetid(*one) for one in model.opset_imports.items()],
            functions=list(map(ir.serde.serialize_function, model.functions.values())),
        )
        return session_of(proto)


def _declared(name: str, value: Array | list[Array]) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("f"))
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, [None] * value.ndim)
