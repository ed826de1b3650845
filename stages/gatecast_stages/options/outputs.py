"""The keys that say how a quantized model's outputs are judged."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from gatecast_stages.frozen import Frozen


class KindOptions(Frozen):
    """What one output is."""

    kind: str
    """Such as `classes`, `score`, `embedding`, `map`, `detection`, `boxes` or `picture`."""
    axis: int | None = None
    """For `classes`: the axis along which they lie."""
    threshold: float | None = None
    """For `score`, `map`, `detection` and `boxes`: where your program cuts the score."""
    tolerance: PositiveFloat | None = None
    """Replaces `gate.tolerance` for this output."""


def _named(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


class OutputBudgets(Frozen):
    kinds: dict[
        str,
        Annotated[KindOptions, BeforeValidator(_named, json_schema_input_type=str | KindOptions)],
    ] = Field(default_factory=dict)
    """The kind of each output that is named. Default: worked out from the model and its values. For
    `boxes` and `detection`, name all the outputs that go together. In place of a kind's name, give
    `kind` with the `axis` of its classes, the `threshold` at which your program cuts its score, or
    a `tolerance` of its own."""
    tolerance: PositiveFloat = 1
    """After quantization: how many times its kind's default budget an output may lose."""
    min_agreement: Annotated[float, Field(ge=0, le=1)] | None = None
    """After quantization: the top-1 agreement of confident class scores. Default: 0.97. The limit
    on their divergence scales with it."""
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    """After quantization: the mean cosine of other outputs. One under 0.98 replaces their kinds.
    That spares `boxes`, a generated `sound` and the kinds that are stated."""
