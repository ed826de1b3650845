"""How much an error in each channel moves the outputs, by back-propagation.

The runtimes have no gradients, so they are computed here from one sample's activations. They rank
channels, tensors and remedies against each other. Only measurement accepts a model.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from gatecast_stages.graph import Graph, Layer, Op, Window
from gatecast_stages.metrics.kinds.arithmetic import energy
from gatecast_stages.quantization.activations import inputs_as_given
from gatecast_stages.runner import Array

TINY = 1e-20
_MAX_POOLS = ("MaxPool", "MAX_POOL_2D")
_SQUASHING = ("Tanh", "TANH", "Softmax", "SOFTMAX")
_PATCH = 4
_SMOOTH_SHARE = 0.3
"""Neighbouring pixels are alike, and so is about this share of their rounding errors."""


class Backward:
    def __init__(
        self, graph: Graph, layers: Mapping[str, Layer], windows: Mapping[str, Window]
    ) -> None:
        self.graph, self.windows = graph, windows
        self.taps = {name: _by_tap(layer) for name, layer in layers.items()}
        self._given = inputs_as_given(graph)
        """No remedy changes how these are rounded, and a stem is slow to go back through."""

    def power(self, values: Mapping[str, Array], seed: int) -> dict[str, Array]:
        """For each channel, the outputs' relative squared error from noise of variance 1 in it.

        The first row has noise in the values that are not clamped, and the second in all.
        `values` are finite, are not empty, and have their channels last.
        """
        given = self._given & values.keys()
        found = {name: np.zeros((2, values[name].shape[-1])) for name in given}
        last, power = None, np.zeros(0)
        for name, gradient, unmasked in self.gradients(values, seed):
            if gradient is not last:  # A ReLU's input has the gradient of its output.
                last, power = gradient, _felt(gradient)
            found[name] = np.array([power, power if unmasked is gradient else _felt(unmasked)])
        return found

    def gradients(
        self, values: Mapping[str, Array], seed: int
    ) -> Iterator[tuple[str, Array, Array]]:
        """Back-propagate one random direction, without the clamped values and then with them."""
        random = np.random.default_rng(seed)
        pending: dict[str, Array] = {}
        share = 1.0
        for op in reversed(self.graph.ops):
            for name in (name for name in op.outputs if name in values and name not in self._given):
                value, gradient = values[name], pending.pop(name, None)
                if gradient is None or name in self.graph.outputs:
                    # Behind an op of unknown slope, relative errors are taken to pass unchanged.
                    own = 1.0 if name in self.graph.outputs else share
                    fresh = random.standard_normal(value.shape, np.float32)
                    fresh *= math.sqrt(own / (energy(value) + TINY))
                    gradient = fresh if gradient is None else gradient + fresh
                unmasked = gradient
                if op.kind != "sigmoid" and op.type not in _SQUASHING:
                    gradient = _unclamped(op, value, gradient)
                yield name, gradient, unmasked
                if op.name in self.taps:
                    share = energy(gradient) / value.size * energy(value)
                    if op.inputs[0] in self._given:
                        continue
                for source, part in self._through(op, gradient, value, values):
                    pending[source] = pending[source] + part if source in pending else part

    def _through(
        self, op: Op, gradient: Array, output: Array, values: Mapping[str, Array]
    ) -> Iterator[tuple[str, Array]]:
        known = [(name, values[name]) for name in op.inputs if name in values]
        if op.kind == "concat" and _joins_channels([x for _, x in known], output):
            edges = np.cumsum([x.shape[-1] for _, x in known[:-1]], dtype=int)
            yield from zip((name for name, _ in known), np.split(gradient, edges, -1), strict=True)
        elif op.kind in ("add", "mul") and len(known) == 2:
            for (name, x), (_, other) in zip(known, reversed(known), strict=True):
                if x.ndim == other.ndim:
                    yield name, _summed(gradient * other if op.kind == "mul" else gradient, x.shape)
        elif known and (part := self._unary(op, gradient, known[0][1], output)) is not None:
            yield known[0][0], part

    def _unary(self, op: Op, gradient: Array, x: Array, y: Array) -> Array | None:
        taps, window = self.taps.get(op.name, ()), self.windows.get(op.name)
        if len(taps) == 1 and x.shape[:-1] == y.shape[:-1]:
            return _through_tap(op, gradient, taps[0])
        if window and (taps or op.kind == "pool"):
            return _through_window(op, gradient, x, y, window, taps)
        if op.kind in ("mean", "pool", "reshape") and y.size == len(x) * x.shape[-1]:
            per_pixel = gradient.reshape(len(x), *[1] * (x.ndim - 2), -1) * (y.size / x.size)
            return np.broadcast_to(per_pixel, x.shape)
        if op.kind == "pad":
            return _cropped(gradient, x, y) if np.less_equal(x.shape, y.shape).all() else None
        if x.shape != y.shape or op.kind in ("transpose", "reshape"):
            return None
        slope: Array
        if op.kind == "sigmoid":
            slope = y * (1 - y)
        elif op.kind == "hard-swish":
            slope = np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0)
        elif op.kind in ("add", "relu") or op.type in ("Clip", "RELU6"):
            return gradient
        else:
            slope = np.sqrt(y.var() / (x.var() + TINY))
        return np.asarray(gradient * slope)


def _by_tap(layer: Layer) -> list[Array]:
    """Split weights into matrices that BLAS takes as they are. Gathering one costs a product."""
    taps = layer.weights.transpose(2, 0, 1)
    return list(taps if len(taps) == 1 else np.ascontiguousarray(taps))


def _joins_channels(parts: Sequence[Array], whole: Array) -> bool:
    alike = all(part.shape[:-1] == whole.shape[:-1] for part in parts)
    return alike and sum(part.shape[-1] for part in parts) == whole.shape[-1]


def _felt(gradient: Array) -> Array:
    return np.asarray(_power(gradient) + _SMOOTH_SHARE * _power(_patches(gradient)))


def _power(gradient: Array) -> Array:
    rows = gradient.reshape(-1, gradient.shape[-1])
    return np.asarray(np.einsum("pc,pc->c", rows, rows))


def _patches(gradient: Array) -> Array:
    """The sum over each patch of a picture. Other tensors have none."""
    if gradient.ndim != 4:
        return gradient[:0]
    count, height, width, channels = gradient.shape
    rows, columns = height // _PATCH, width // _PATCH
    whole = gradient[:, : rows * _PATCH, : columns * _PATCH]
    return np.asarray(whole.reshape(count, rows, _PATCH, columns, _PATCH, channels).sum(2).sum(3))


def _unclamped(op: Op, value: Array, gradient: Array) -> Array:
    """Zero the gradient of clamped values, which pass nothing back and are not rounded either."""
    if op.bounded:
        return np.asarray(gradient * ((value > value.min()) & (value < value.max())))
    return np.asarray(gradient * (value > 0)) if op.non_negative else gradient


def _summed(gradient: Array, shape: tuple[int, ...]) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size < gradient.shape[axis])
    return np.asarray(gradient.sum(axes, keepdims=True)) if axes else gradient


def _cropped(gradient: Array, x: Array, y: Array) -> Array:
    """Cut the padding off a gradient, up to the first row and column that are not all padding."""
    cuts = []
    for axis, (size, padded) in enumerate(zip(x.shape, y.shape, strict=True)):
        blank = (n for n in range(padded - size) if np.ptp(y.take(n, axis)))
        start = next(blank, padded - size)
        cuts.append(slice(start, start + size))
    return gradient[tuple(cuts)]


def _through_tap(op: Op, gradient: Array, weights: Array) -> Array:
    if op.kind == "depthwise":
        return np.asarray(gradient * weights[:, 0])
    rows = gradient.reshape(-1, len(weights)) @ weights
    return np.asarray(rows.reshape(*gradient.shape[:-1], -1))


def _through_window(
    op: Op, gradient: Array, x: Array, y: Array, window: Window, weights: Sequence[Array]
) -> Array:
    taps, margins = [], []
    for axis in range(2):
        stride, reach = window.stride[axis], window.dilation[axis] * (window.size[axis] - 1)
        travel = (y.shape[axis + 1] - 1) * stride + 1
        needed = max(travel + reach - x.shape[axis + 1], 0)
        before = window.before[axis] if window.before else needed // 2
        margins.append((before, max(needed - before, 0)))
        starts = range(0, reach + 1, window.dilation[axis])
        taps.append([slice(start, start + travel, stride) for start in starts])
    widths = [(0, 0), *margins, (0, 0)]
    total = np.zeros(np.add(x.shape, np.sum(widths, axis=1)), x.dtype)
    padded = np.pad(x, widths) if op.type in _MAX_POOLS else None
    for tap, (rows, columns) in enumerate(product(*taps)):
        if weights:
            part = _through_tap(op, gradient, weights[tap])
        elif padded is not None:
            part = gradient * (padded[:, rows, columns] == y)
        else:
            part = gradient / math.prod(window.size)
        total[:, rows, columns] += part
    (top, _), (left, _) = margins
    return total[:, top : top + x.shape[1], left : left + x.shape[2]]
