"""Moves arrays between the source model's terms and a converted model's."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.artifact import Encoding, TensorSpec
from gatecast_stages.runner import Array


def encode(arrays: Sequence[Array], specs: Sequence[TensorSpec]) -> list[Array]:
    return [_encode(array, spec) for array, spec in zip(arrays, specs, strict=True)]


def decode(arrays: Sequence[Array], specs: Sequence[TensorSpec]) -> list[Array]:
    return [_decode(array, spec) for array, spec in zip(arrays, specs, strict=True)]


def _encode(array: Array, spec: TensorSpec) -> Array:
    if encoding := spec.encoding:
        scale, offset = _affine(encoding, array.ndim)
        array = (array.transpose(encoding.axes) if encoding.axes else array) * scale + offset
        if np.issubdtype(spec.dtype, np.integer):
            limits = np.iinfo(spec.dtype)
            array = np.rint(array).clip(limits.min, limits.max)
    return np.asarray(array, spec.dtype, order="C")


def _decode(array: Array, spec: TensorSpec) -> Array:
    if encoding := spec.encoding:
        scale, offset = _affine(encoding, array.ndim)
        array = (array.astype(np.float32) - offset) / scale
        return array.transpose(np.argsort(encoding.axes)) if encoding.axes else array
    return array


def _affine(encoding: Encoding, rank: int) -> tuple[Array, Array]:
    shape = [-1 if axis == encoding.channel_axis % rank else 1 for axis in range(rank)]
    return (
        np.array(encoding.scale, np.float32).reshape(shape),
        np.array(encoding.offset, np.float32).reshape(shape),
    )
