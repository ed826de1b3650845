"""The keys under `gate:`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from gatecast.config.runtime import RuntimeChoices
from gatecast_stages.errors import suggest
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.options.outputs import OutputBudgets

Share = Annotated[float, Field(ge=0, le=1)]
_ONE_OR_MORE = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else [value],
    json_schema_input_type=PositiveInt | tuple[PositiveInt, ...],
)
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1), _ONE_OR_MORE]
Threads = Annotated[
    tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1), _ONE_OR_MORE
]
_ABSOLUTE = ("max_latency_ms", "max_size_mb", "max_memory_mb")


class GateSettings(OutputBudgets):
    """What a gate measures and allows. Set it for the flow, for a target or for one stage."""

    threads: Threads = (1,)
    """Threads for each of the two models. With a list, every count has to pass."""
    runtime: RuntimeChoices = Field(default_factory=RuntimeChoices)
    """Where models are measured, if not on the runtimes that gatecast brings."""
    latency: Literal["enforce", "warn", "off"] = "enforce"
    """`warn` measures but never rejects. `off` does not measure. Only `enforce` rejects a slow
    start."""
    outputs: Literal["enforce", "off"] = "enforce"
    """Whether outputs are compared."""
    repair: bool = True
    """False turns off every rewrite and float exclusion of gatecast's own."""
    repairs: tuple[str, ...] | None = None
    """Apply exactly these repairs, and search for no others."""
    repair_seconds: PositiveFloat = 300
    """After this long on one stage, no further repair is tried."""
    dims: dict[str, Sizes] = Field(default_factory=dict)
    """The sizes at which each free dimension is measured. They grow together, and every size has to
    pass. Where axes of one name differ in the data, each later one is called `INPUT[AXIS]`."""
    max_ratio: PositiveFloat | None = None
    """The output's latency over the input's. For the flow, one below 1 binds `quantize` alone.
    Without `quantize`, it binds the last stage that gives a model."""
    max_latency_ms: PositiveFloat | None = None
    """The median latency, at every size. For the flow or a target, it binds the final model."""
    max_size_mb: PositiveFloat | None = None
    """The size on disk. For the flow or a target, it binds the final model."""
    max_memory_mb: PositiveFloat | None = None
    """The peak memory of loading and running. For the flow or a target, of the final model. It is
    the growth of resident memory, with one call at each size."""
    max_cold_start_s: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """Loading and the first call. Default: 10 times the input's, and at least 5 seconds."""
    min_sqnr_db: float = 50.0
    """The signal-to-noise ratio that a float conversion must keep in each output."""
    samples: PositiveInt = 100
    """The most calibration samples on which a quantized model's outputs are compared. For a model
    that generates, the default is 24."""
    examples: Literal["on", "with-data", "off"] = "on"
    """`on` shows a generating model's answers to built-in prompts. `with-data` also puts your
    samples that changed most into the HTML report, with both models' outputs. It changes no
    verdict, and may run both models on those samples again. Names come from `data.classes`, and
    text from `data.alphabet` or the tokenizer. Boxes that are offsets from anchors show as scores
    alone. Fractions from a channels-last model are read with y first, unless `verify.box_order` is
    set."""
    reproducer: Literal["on", "with-data", "off"] = "on"
    """Whether a failure leaves a folder for a bug report. `with-data` adds one of your samples."""
    time_limit: Annotated[float, Field(gt=0, le=1e6)] = 3600
    """Seconds after which a stage is stopped. It also bounds each step of a gate, and the wait for
    a quiet machine."""

    @model_validator(mode="after")
    def _names_known_kinds(self) -> Self:
        for stated in self.kinds.values():
            if stated.kind not in (known := [kind.name for kind in all_kinds()]):
                raise ValueError(f'unknown kind "{stated.kind}". {suggest(stated.kind, known)}')
        return self

    @property
    def output_budgets(self) -> dict[str, object]:
        return {key: getattr(self, key) for key in OutputBudgets.model_fields}

    @property
    def has_absolute_budgets(self) -> bool:
        return any(getattr(self, key) for key in _ABSOLUTE)

    def without_absolute_budgets(self) -> Self:
        """Lifts the limits for a model on the way, which may be as large and slow as it likes."""
        return self.model_copy(update=dict.fromkeys(_ABSOLUTE))


GATE = {"gate": GateSettings}
"""The key that stands beside the options of every target and stage."""
