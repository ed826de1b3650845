"""Says how the tensors of two unrelated files correspond, where no stage has said so.

They are matched by position, and NCHW is matched with NHWC. Another name or layout fails the
signature within one format, and another type always does, but the models are still measured.
"""

from collections.abc import Sequence

from gatecast_stages.artifact import Encoding, Signature, TensorSpec
from gatecast_stages.messages.measurements import Scale, Scales

_LAYOUTS = ((0, 2, 3, 1), (0, 3, 1, 2))
_REAL: Scale = (1.0, 0.0)


def by_position(source: Signature, found: Signature) -> Signature | None:
    """The source's signature in the names and the layout of `found`. None where a name has moved
    to another place, since position would then hide that."""
    for ours, theirs in ((source.inputs, found.inputs), (source.outputs, found.outputs)):
        places = {spec.name: index for index, spec in enumerate(ours)}
        moved = any(places.get(spec.name, index) != index for index, spec in enumerate(theirs))
        if moved or len(ours) != len(theirs):
            return None
    return Signature(
        inputs=tuple(map(_counterpart, source.inputs, found.inputs)),
        outputs=tuple(map(_counterpart, source.outputs, found.outputs)),
    )


def in_real_numbers(
    source: Signature, expected: Signature, found: Signature, scales: Sequence[Scales]
) -> tuple[Signature, Signature]:
    """The source's signature and the expected one, with encodings for their quantized tensors.

    Two models' integers need not mean the same, and a zero point of -128 would give any two
    outputs a cosine near 1. Samples stay in the source's own terms."""
    baseline: dict[str, list[TensorSpec]] = {"inputs": [], "outputs": []}
    candidate: dict[str, list[TensorSpec]] = {"inputs": [], "outputs": []}
    for role in ("inputs", "outputs"):
        specs = (getattr(signature, role) for signature in (source, expected, found))
        for index, (one, other, real) in enumerate(zip(*specs, strict=True)):
            ours = _scale_of(one, scales[0], role, index)
            theirs = _scale_of(real, scales[1], role, index)
            if ours and theirs and (ours, theirs) != (_REAL, _REAL):
                terms = ours if role == "inputs" else _REAL
                one = _scaled(one, ours, terms)
                other = _scaled(other.model_copy(update={"dtype": real.dtype}), theirs, terms)
            baseline[role].append(one)
            candidate[role].append(other)
    return Signature.model_validate(baseline), Signature.model_validate(candidate)


def _scale_of(spec: TensorSpec, known: Scales, role: str, index: int) -> Scale | None:
    if spec.dtype.startswith("float"):
        return _REAL
    return known[role][index] if known else None


def _scaled(spec: TensorSpec, own: Scale, terms: Scale) -> TensorSpec:
    factor, axes = terms[0] / own[0], spec.encoding.axes if spec.encoding else None
    encoding = Encoding(axes=axes, scale=(factor,), offset=(own[1] - terms[1] * factor,))
    return spec.model_copy(update={"encoding": encoding if axes or own != terms else None})


def _counterpart(source: TensorSpec, found: TensorSpec) -> TensorSpec:
    def pattern(shape: tuple[int | str, ...]) -> list[int | None]:
        return [dim if isinstance(dim, int) else None for dim in shape]

    renamed = source.model_copy(update={"name": found.name})
    if len(source.shape) == 4 and pattern(source.shape) != pattern(found.shape):
        for axes in _LAYOUTS:
            if pattern(shape := tuple(source.shape[axis] for axis in axes)) == pattern(found.shape):
                encoding = (source.encoding or Encoding()).model_copy(update={"axes": axes})
                return renamed.model_copy(update={"shape": shape, "encoding": encoding})
    return renamed
