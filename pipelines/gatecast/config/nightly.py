"""The keys that concern builds over time."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from gatecast.config.schedule import Schedule
from gatecast_stages.frozen import Frozen


class RegressionSettings(Frozen):
    """What a new model may cost, against the published one and against the pinned baseline."""

    mode: Literal["enforce", "warn", "off"] | None = None
    """Default: `enforce` in a nightly build, and `warn` in any other."""
    max_ratio: PositiveFloat = 1.10
    """The new model's latency over the old one's. `gate.latency` applies here too."""
    max_growth: PositiveFloat = 1.10
    """The new model's size over the old one's."""
    max_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    """How much of `verify`'s metric may be lost: 0.02 is two points. Default: the metric's own."""


class NightlyKeys(Frozen):
    schedule: Annotated[
        Schedule | None,
        BeforeValidator(
            lambda value: {"cron": value} if isinstance(value, str) else value,
            json_schema_input_type=str | Schedule | None,
        ),
    ] = None
    """When the nightly build runs: a cron line in UTC, or `{cron: ..., timezone: ...}`."""
    regression: RegressionSettings = Field(default_factory=RegressionSettings)
    """Budgets against earlier builds."""
    keep: Annotated[int, Field(ge=1)] = 10
    """How many versions of each target are kept. The published and the pinned one always are. Those
    that were rolled back go first."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a nightly build that broke or was inconclusive is tried again."""
    retry_delay: Annotated[float, Field(ge=0, le=1e6)] = 60
    """Seconds before each retry."""
    notify: tuple[str, ...] = ()
    """Prefect notification blocks, as `slack-webhook/team`, that hear of a deployment's failure."""
