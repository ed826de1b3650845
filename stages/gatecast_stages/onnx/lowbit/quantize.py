"""Rounds a model's matrices, from data where there is any, and gives them the low-bit kernels."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.input_scales import divide_input
from gatecast_stages.onnx.lowbit.blocks import Bits, nearest
from gatecast_stages.onnx.lowbit.fitting import Fitted, fit
from gatecast_stages.onnx.lowbit.kernels import store
from gatecast_stages.onnx.lowbit.matrices import Matrix
from gatecast_stages.onnx.lowbit.sweep import State, Stop, Sweep
from gatecast_stages.onnx.model import weight_bytes
from gatecast_stages.onnx.nodes import input_of
from gatecast_stages.runner import Array
from gatecast_stages.stage import Progress

_LEAST_ROOM = 200_000_000
"""The samples' tensors may take half as many bytes as the model, or else this many."""


def quantize_matrices(
    model: ir.Model,
    bits: Mapping[Matrix, Bits],
    feeds: Iterable[Mapping[str, Array]] = (),
    progress: Progress = lambda *_: None,
) -> None:
    """Works in place, and leaves unused weights behind. `feeds` hold the model's inputs by name.

    Without feeds, and inside branches and loops, weights are rounded to nearest.
    """
    stops = list(_fitted(model, bits, feeds, progress))
    rounded = {fitted.reader.matrix: fitted.rounded for stop in stops for fitted in stop}
    for stop in stops:
        if stop and (scales := stop[0].scales) is not None:
            layers = [fitted.reader.node for fitted in stop]
            divide_input(model, input_of(layers[0], 0), layers, scales)
    for matrix, count in bits.items():
        store(model, matrix, rounded.get(matrix) or nearest(matrix.weights(), count))


def _fitted(
    model: ir.Model,
    bits: Mapping[Matrix, Bits],
    feeds: Iterable[Mapping[str, Array]],
    progress: Progress,
) -> Iterator[list[Fitted]]:
    """Takes each sample through the model as it is rounded so far, and through the float model.

    With 8 bits throughout, there is too little between the two to correct, and one is enough.
    """
    sweep, room = Sweep(model, list(bits)), max(weight_bytes(model) // 2, _LEAST_ROOM)
    copies = 2 if 4 in bits.values() else 1
    samples: Iterable[list[State]] = ([dict(feed) for _ in range(copies)] for feed in feeds)
    for done, stop in enumerate(sweep):
        progress(done, len(sweep))
        if not (samples := list(_advanced(stop, samples, room))):
            return
        seen, exact = [s[0] for s in samples], [state for s in samples for state in s[1:]]
        for reader in stop.readers:
            reader.apply(reader.matrix.weights(), (*exact, *seen))
        if not any(reader.is_lookup for reader in stop.readers):  # A table may wait for its layer.
            yield (layers := fit(stop, bits, seen, exact))
            for fitted in layers:
                fitted.reader.apply(fitted.weights(), seen)


def _advanced(stop: Stop, samples: Iterable[list[State]], room: int) -> Iterator[list[State]]:
    """Brings samples to the stop, for as long as there is room for their tensors."""
    for states in samples:
        for state in states:
            stop.advance(state)
        yield states
        held = {id(a): a.nbytes for one in states for a in one.values() if type(a) is np.ndarray}
        if (room := room - sum(held.values())) < 0:
            return
