"""Keeps a text's padding out of a comparison.

What a model gives at a padded position is arbitrary, and nobody reads it. Quantization moves it
far more than the real tokens. A model that has lost its mask is still caught, by those tokens.
"""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.runner import Array

_MASK = "attention_mask"


def without_padding(
    outputs: Sequence[Array], inputs: Sequence[Array], signature: Signature
) -> list[Array]:
    """With zeros at the padded positions of each output that has a vector for every token."""
    names = [spec.name for spec in signature.inputs]
    mask = inputs[names.index(_MASK)] if _MASK in names else None
    # An additive mask is 0 at the real tokens, and one of only zeros would leave nothing to check.
    if mask is None or mask.ndim != 2 or not mask.any() or not np.isin(mask, (0, 1)).all():
        return list(outputs)
    real = mask.astype(bool)[..., None]
    return [
        np.where(real, output, output.dtype.type(0))
        if output.ndim == 3 and output.shape[:2] == mask.shape
        else output
        for output in outputs
    ]


def has_mask(inputs: Sequence[TensorSpec]) -> bool:
    return any(spec.name == _MASK for spec in inputs)


def real_tokens(output: Array, expected: Array) -> Array:
    """Leaves out the positions that `without_padding` has set to zero in the expected output."""
    if output.ndim != 3 or output.shape != expected.shape or expected[..., :1].all():
        return output
    real = expected.any(axis=-1)
    return output[real][None] if real.any() else output
