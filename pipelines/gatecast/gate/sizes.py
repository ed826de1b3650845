"""The sizes at which a model's free dimensions are measured."""

import math
from collections.abc import Callable, Mapping, Sequence

from gatecast_stages.artifact import Signature
from gatecast_stages.errors import InputError, suggest

_BATCH = (1, 4)
_IMAGE_SIDE = (160, 256)
_LENGTH = (32, 128)

Dims = dict[str, int]


def sizes_for(
    signature: Signature, given: Mapping[str, Sequence[int]], found: Sequence[Dims] = ()
) -> list[Dims]:
    """Lists the sizes to measure at: those `given`, or else those `found` for the source and its
    data, or else usual ones. Dimensions grow together, so two of each cost two timings."""
    sizes: dict[str, Sequence[int]] = {}
    for spec in signature.inputs:
        for axis, dim in enumerate(spec.shape):
            if isinstance(dim, str):
                default = _BATCH if axis == 0 else _IMAGE_SIDE if len(spec.shape) > 3 else _LENGTH
                sizes.setdefault(dim, default)
    named = set(sizes)
    sizes |= {name: [dims[name] for dims in found] for name in (found[0] if found else ())}
    for name in given.keys() - sizes.keys():
        raise InputError(
            f'gate.dims names "{name}", which is not a free dimension of the model. '
            + suggest(name, list(sizes))
        )
    for name in sizes.keys() - named:  # A single axis follows a dimension of the same sizes.
        sizes[name] = next((given[d] for d in given if sizes[d] == sizes[name]), sizes[name])
    sizes |= given
    count = max(map(len, sizes.values()), default=1)
    steps = [{name: s[min(n, len(s) - 1)] for name, s in sizes.items()} for n in range(count)]
    return [dims for n, dims in enumerate(steps) if dims not in steps[:n]]


def second_size(first: Dims, largest: Dims, accepts: Callable[[Dims], bool]) -> Dims:
    """Changes as many dimensions as the source accepts, each to the `largest` or a near size."""
    wanted = {n: largest[n] if largest[n] != size else _above(size) for n, size in first.items()}
    if set(largest.values()) == {1}:  # Only a batch is free, so it can afford to grow more.
        wanted = dict.fromkeys(first, _BATCH[1])
    if accepts(wanted):
        return wanted
    # Dimensions of one size may have to stay equal, whatever their names.
    groups = [[name for name in first if first[name] == size] for size in sorted({*first.values()})]
    second = first
    for group in groups:
        for names in [group, *([name] for name in group)] if group[1:] else [group]:
            trial = second | {name: wanted[name] for name in names}
            if trial not in (second, wanted) and accepts(trial):
                second = trial
    return second


def _above(size: int) -> int:
    """Gives a larger size that keeps a network's stride. A smaller may not fit its kernels."""
    stride = math.gcd(size, 32)
    return size + max(size // 8 // stride, 1) * stride
