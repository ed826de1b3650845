"""The sizes at which a model's free dimensions are measured."""

from collections.abc import Mapping, Sequence

from gatecast_stages.artifact import Signature
from gatecast_stages.errors import InputError, suggest

_BATCH = (1, 4)
_IMAGE_SIDE = (160, 256)
_LENGTH = (32, 128)


def sizes_for(signature: Signature, given: Mapping[str, Sequence[int]]) -> list[dict[str, int]]:
    """Lists the sizes to measure at. Dimensions grow together, so two of each cost two timings."""
    for name in given.keys() - set(signature.free_dims):
        raise InputError(
            f'gate.dims names "{name}", which is not a free dimension of the model. '
            + suggest(name, signature.free_dims)
        )
    sizes: dict[str, Sequence[int]] = dict(given)
    for spec in signature.inputs:
        for axis, dim in enumerate(spec.shape):
            if isinstance(dim, str):
                default = _BATCH if axis == 0 else _IMAGE_SIDE if len(spec.shape) > 3 else _LENGTH
                sizes.setdefault(dim, default)
    count = max(map(len, sizes.values()), default=1)
    return [{name: s[min(n, len(s) - 1)] for name, s in sizes.items()} for n in range(count)]
