"""Finds out which function a group of elementwise ops computes, however it is spelled.

The ops are run on a few hundred numbers, and the results are compared with a known curve's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.edits import floats_of
from gatecast_stages.onnx.nodes import constant_of, producer_of
from gatecast_stages.runner import Array

_MAX_OPS = 12
"""A GELU by its tanh takes nine."""
_FAR = np.geomspace(1e-6, 1e12, 37)
POINTS = np.concatenate([-_FAR, np.linspace(-8, 8, 161) + 1 / 97, _FAR])
"""Dense where activations bend, and far enough out to meet any clamp."""

erf = np.vectorize(math.erf, otypes=[np.float64])


def sigmoid(x: Array) -> Array:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def gelu(x: Array, approximate: str = "none") -> Array:
    cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return np.asarray(x * (1 + (np.tanh(cubic) if approximate == "tanh" else erf(x / 2**0.5))) / 2)


def hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


def hard_swish(x: Array) -> Array:
    return np.asarray(x * hard_sigmoid(x, 1 / 6))


def _clip(x: Array, min: Any = None, max: Any = None) -> Array:  # ONNX's names for the bounds.
    return np.asarray(np.clip(x, -np.inf if min is None else min, np.inf if max is None else max))


def _leaky(x: Array, alpha: Any = 0.01) -> Array:
    return np.where(x < 0, alpha * x, x)


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Max": np.maximum, "Min": np.minimum, "Neg": np.negative, "Abs": np.abs, "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0), "LeakyRelu": _leaky, "PRelu": _leaky, "Clip": _clip,
    "Erf": erf, "Gelu": gelu, "Sigmoid": sigmoid, "HardSigmoid": hard_sigmoid,
    "HardSwish": hard_swish,
}  # fmt: skip


def is_elementwise(node: ir.Node) -> bool:
    if node.op_type in ("Max", "Min") and len(node.inputs) != 2:
        return False
    given = (value for value in node.inputs if constant_of(value) is not None)
    known = node.op_type in _FUNCTIONS and not node.domain
    return known and all(floats_of(value) is not None for value in given)


def evaluate(node: ir.Node, known: Mapping[ir.Value, Array]) -> Array:
    """The result of an elementwise op, whose inputs are constant or known, in float64."""
    given = (known[v] if v and v in known else floats_of(v) for v in node.inputs)
    inputs = (None if array is None else array.astype(np.float64) for array in given)
    settings = {name: setting.value for name, setting in node.attributes.items()}
    with np.errstate(all="ignore"):
        return np.asarray(_FUNCTIONS[node.op_type](*inputs, **settings))


@dataclass(frozen=True)
class Curve:
    """Elementwise ops that turn one tensor into another, and give nothing else."""

    source: ir.Value
    nodes: tuple[ir.Node, ...]
    """In the order in which they run."""

    @property
    def constants(self) -> list[Array]:
        given = (floats_of(value) for node in self.nodes for value in node.inputs)
        return [array for array in given if array is not None]

    @property
    def is_uniform(self) -> bool:
        """Whether it treats all places alike, and keeps the source's rank."""
        rank = len(self.source.shape or ())
        return all(array.size == 1 and array.ndim <= rank for array in self.constants)

    def at(self, x: Array) -> Array:
        known = {self.source: x}
        for node in self.nodes:
            known[node.outputs[0]] = evaluate(node, known)
        return known[self.nodes[-1].outputs[0]]

    def factor_of(self, function: Callable[[Array], Array]) -> float | None:
        """The number that a function is multiplied by to give this curve, if there is one."""
        if not self.is_uniform:
            return None
        found, expected = self.at(POINTS).ravel(), function(POINTS)
        factor = float(found[-1] / expected[-1])
        fits = factor and math.isfinite(factor) and agree(found / factor, expected)
        return factor if fits else None


def agree(found: Array, expected: Array) -> bool:
    """Whether they differ by no more than constants do once they are rounded to float32."""
    return np.allclose(found, expected, rtol=1e-6, atol=1e-6)


def curve_up_to(last: ir.Node) -> Curve | None:
    """The smallest group of ops that ends with this one and reads one tensor."""
    nodes: list[ir.Node] = []
    wanted = [last.outputs[0]]
    while len(nodes) < _MAX_OPS:
        # An op joins once all of its readers have, which keeps the order.
        ready = (value for value in wanted if not nodes or _is_inner(value, nodes))
        value = next((v for v in ready if (op := v.producer()) and is_elementwise(op)), None)
        if not value:
            return None
        nodes.append(node := producer_of(value))
        read = (v for v in node.inputs if v and constant_of(v) is None)
        wanted = [v for v in dict.fromkeys((*wanted, *read)) if v is not value]
        if len(wanted) == 1:
            return Curve(wanted[0], tuple(nodes[::-1]))
    return None


def _is_inner(value: ir.Value, nodes: list[ir.Node]) -> bool:
    few = len(value.uses()) <= _MAX_OPS and not value.is_graph_output()
    return few and all(reader in nodes for reader in value.consumers())
