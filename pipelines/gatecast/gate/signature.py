"""Whether a model is still a drop-in for its source."""

from collections.abc import Sequence

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.sources.signature import fixed_sizes_advice


def difference(expected: Signature, found: Signature) -> str | None:
    for role, wanted, got in (
        ("input", expected.inputs, found.inputs),
        ("output", expected.outputs, found.outputs),
    ):
        if [spec.name for spec in wanted] != [spec.name for spec in got]:
            return f"the {role}s were {_names(wanted)} and are now {_names(got)}"
        for one, other in zip(wanted, got, strict=True):
            if one.dtype != other.dtype or not _same_shape(one, other, role):
                change = f"the {role} {one} has become {other}"
                lost = role == "input" and _lost_free_dim(one, other)
                return f"{change}. {fixed_sizes_advice(expected)}" if lost else change
    return None


def _lost_free_dim(one: TensorSpec, other: TensorSpec) -> bool:
    pairs = zip(one.shape, other.shape, strict=False)
    return any(isinstance(a, str) and isinstance(b, int) for a, b in pairs)


def _names(specs: Sequence[TensorSpec]) -> str:
    return f"({', '.join(spec.name for spec in specs)})"


def _same_shape(one: TensorSpec, other: TensorSpec, role: str) -> bool:
    """Whether two shapes agree, however formats name free dimensions. An output's shape is only as
    good as a format's inference, so what it leaves open is settled by running the model."""
    if len(one.shape) != len(other.shape):
        return role == "output" and not (one.shape and other.shape)
    free = all if role == "input" else any
    return all(
        a == b or free(isinstance(dim, str) for dim in (a, b))
        for a, b in zip(one.shape, other.shape, strict=True)
    )
