"""How large a tensor or a picture may be. Each is checked before any memory is taken for it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from gatecast_stages.artifact import Dim, TensorSpec
from gatecast_stages.errors import InputError

MAX_TENSOR_BYTES = 4 << 30
MAX_PIXELS = 250_000_000


def check_tensor(what: str, shape: Sequence[int], dtype: str) -> None:
    bits = re.search(r"\d+", dtype)
    if math.prod(shape) * (int(bits[0]) if bits else 8) > 8 * MAX_TENSOR_BYTES:
        raise InputError(
            f"{what} is {dtype}{list(shape)}, which is over the limit of "
            f"{MAX_TENSOR_BYTES >> 30} GiB for one tensor. Use smaller sizes"
        )


def check_inputs(inputs: Iterable[TensorSpec], sizes: Mapping[str, Sequence[int]]) -> None:
    """Refuses inputs too large at these `sizes`, which grow together. Any other counts as 1."""

    def size(dim: Dim, step: int) -> int:
        known = (dim,) if isinstance(dim, int) else sizes.get(dim, (1,))
        return known[min(step, len(known) - 1)]

    for spec in inputs:
        for step in range(max(map(len, sizes.values()), default=1)):
            shape = [size(dim, step) for dim in spec.shape]
            check_tensor(f'the input "{spec.name}"', shape, spec.dtype)


def check_pixels(what: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{what} {width} x {height} pixels, which is over the limit of "
            f"{MAX_PIXELS // 10**6} million"
        )
