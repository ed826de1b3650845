"""Measures what rounding each matrix to 4 bits does to a model's output, and shares out 8 bits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

import onnx_ir as ir

from gatecast_stages.onnx.lowbit.blocks import Bits, stored_bytes
from gatecast_stages.onnx.lowbit.fitting import fit
from gatecast_stages.onnx.lowbit.matrices import Matrix
from gatecast_stages.onnx.lowbit.sweep import State, Sweep, read
from gatecast_stages.quantization.frontier import Option, closest_within, frontier
from gatecast_stages.runner import Array
from gatecast_stages.stage import Progress

Distance = Callable[[Array], Callable[[Array], float]]
"""From the float model's first output to a function that says how far another is from it."""


def errors_at_four_bits(
    model: ir.Model,
    matrices: Sequence[Matrix],
    feeds: Iterable[Mapping[str, Array]],
    probe: Mapping[str, Array],
    distance: Distance,
    progress: Progress,
) -> dict[Matrix, float]:
    """Rounds each matrix alone, for `feeds`, and measures the first output on another sample.

    One pass does it. At each layer a copy of the probe parts from the float model's, and all the
    copies go on together.
    """
    end = str(model.graph.outputs[0].name)
    narrow: dict[Matrix, Bits] = dict.fromkeys(matrices, 4)
    sweep, seen, exact = Sweep(model, matrices, end), [dict(feed) for feed in feeds], dict(probe)
    copies: list[tuple[Matrix, State]] = []
    errors = dict.fromkeys(matrices, 0.0)
    third = len(sweep) ** 2  # The last layer of a language model takes about a third of the time.
    for done, stop in enumerate(sweep):
        progress(done * (done + len(sweep)), 3 * third)  # The copies pile up.
        stop.advance(exact)
        if not stop.readers:
            from_exact = distance(read(exact, end))
            for left in reversed(range(count := len(copies))):  # Each one's scores are large.
                matrix, state = copies.pop()
                stop.advance(state)
                errors[matrix] += from_exact(read(state, end))
                progress(3 * third - third * left // count, 3 * third)
            break
        for state in chain(seen, (state for _, state in copies)):
            stop.advance(state)
        for reader in stop.readers:
            reader.apply(reader.matrix.weights(), [exact, *seen, *(state for _, state in copies)])
        for fitted in fit(stop, narrow, seen):
            copies.append((fitted.reader.matrix, state := dict(exact)))
            fitted.reader.apply(fitted.weights(), [state])
    return errors


def shared_bits(errors: Mapping[Matrix, float], growth: float) -> dict[Matrix, Bits]:
    """The bits with the least error, for a size that is at most `growth` over that at 4 bits.

    Size stands for time too, since each new token reads every weight once.
    """
    parts = [
        (Option(stored_bytes(matrix.shape, 4), error), Option(stored_bytes(matrix.shape, 8), 0))
        for matrix, error in errors.items()
    ]
    plan = closest_within(frontier(parts), (1 + growth) * sum(part[0].cost for part in parts))
    return {matrix: 8 if wide else 4 for matrix, wide in zip(errors, plan.choices, strict=True)}
