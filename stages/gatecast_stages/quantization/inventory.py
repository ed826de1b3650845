"""Lists a model's weights by the op that uses them and by the type that they are stored in."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gatecast_stages.artifact import Weights, WeightsRole

_MIN_OTHER_VALUES = 1024
"""A smaller constant that no layer reads is a bias, a factor or the like."""


class Constant(NamedTuple):
    key: Hashable
    dtype: str
    values: int
    rank: int


class Reader(NamedTuple):
    """An op, in any graph of the model."""

    type: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    role: WeightsRole
    """What a constant is to this op."""
    nested: bool = False
    rounds_to: str | None = None
    """The integer type, for an op that quantizes its input."""


def list_weights(
    constants: Mapping[Hashable, Constant], readers: Iterable[Reader]
) -> tuple[Weights, ...]:
    """Follows each constant through the ops that unpack or rearrange it, to the op that uses it.

    `readers` are in running order. A weight that several ops share counts once for each role.
    """
    behind = {name: [constant] for name, constant in constants.items()}
    seen: set[Hashable] = set()
    counts = Counter[tuple[str, WeightsRole, str, bool]]()
    for op in readers:
        given = [behind[name] for name in op.inputs if name in behind]
        if given and len(given) == len(op.inputs) and op.role != "layer":
            behind.update(dict.fromkeys(op.outputs, _passed_on(op, given)))
            continue
        for constant in (constant for part in given for constant in part):
            if _is_weight(constant, op.role) and (use := (constant, op.role)) not in seen:
                seen.add(use)
                counts[op.type, op.role, constant.dtype, op.nested] += constant.values
    return tuple(
        Weights(op=op, role=role, dtype=dtype, nested=nested, values=values)
        for (op, role, dtype, nested), values in counts.most_common()
    )


def _passed_on(op: Reader, given: list[list[Constant]]) -> list[Constant]:
    """Beside its largest input, an op on constants reads scales, shapes and the like."""
    if op.type.lower().startswith("concat"):
        return list(dict.fromkeys(constant for part in given for constant in part))
    largest = max(given, key=lambda part: sum(constant.values for constant in part))
    if op.type.lower() == "reshape":
        return [constant._replace(rank=2) for constant in given[0]]
    return [constant._replace(dtype=op.rounds_to or constant.dtype) for constant in largest]


def _is_weight(constant: Constant, role: WeightsRole) -> bool:
    """Vectors are biases and scales, and wide integers are sizes and indices."""
    numbers = "float" in constant.dtype or constant.dtype.endswith(("int2", "int4", "int8"))
    least = _MIN_OTHER_VALUES if role == "other" else 1
    return numbers and constant.rank > 1 and constant.values >= least
