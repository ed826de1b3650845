"""A step is a stage with its options and its gate, at a place in a chain."""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

from pydantic import Field

from gatecast.config.gate_settings import GateSettings
from gatecast.config.schema import Name
from gatecast_stages.catalog import by_name, declared
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.options import Options
from gatecast_stages.options.package import PackageOptions
from gatecast_stages.stage import Format, Stage, Target


class StepHead(Frozen):
    """The keys that every entry of `stages` accepts."""

    id: Name | None = None
    """What results and `--set` call this stage. Default: its kind, then `convert-2` and so on."""
    to: str | None = None
    """For `export` and `convert`: the format to reach."""
    via: str | None = None
    """The converter to use, where there are several."""
    gate: GateSettings = Field(default_factory=GateSettings)
    """Budgets and settings for this gate."""


@dataclass(frozen=True)
class Step:
    id: str
    stage: Stage
    options: Options
    gate: GateSettings
    pinned_via: bool = False
    """Whether the config chose this converter, in which case no repair swaps it."""
    repairs: tuple[str, ...] = ()
    """The repairs that have been applied for this step's sake."""
    serves: str | None = None
    """For a step that a repair inserted: the step at which its effect on latency is judged."""

    @property
    def kind(self) -> str:
        return self.stage.kind

    @property
    def mode(self) -> str | None:
        """Says how a lossy step loses precision: by its `mode` option, or else by its kind."""
        return getattr(self.options, "mode", self.kind) if self.stage.lossy else None

    @property
    def needs_samples(self) -> bool:
        """Whether only real samples can show it to be harmless, as for any unknown lossy stage."""
        return self.stage.lossy and getattr(self.options, "needs_samples", True)

    @property
    def needs_calibration(self) -> str | None:
        """For a step that cannot work without calibration data: why, and what to give it."""
        if self.stage.calibrates or self.mode == "static":
            return (
                "static quantization needs samples. Add `data: {calibration: FOLDER}` or "
                "`--data FOLDER`, or quantize dynamically, which needs none"
            )
        remedy = self.options.calibration_remedy
        return remedy and f"only real samples can show what {self.kind} loses. {remedy}"

    @property
    def verifies(self) -> bool:
        return isinstance(self.options, VerifyOptions)

    @property
    def prepares(self) -> bool:
        """Whether it gives no model, but something for a later step, as `calibrate` does."""
        return bool(self.stage.run) and not self.stage.gives

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=changes))

    def with_gate(self, **changes: Any) -> Self:
        return replace(self, gate=self.gate.model_copy(update=changes))

    def with_more(self, option: str, *values: str) -> Self:
        """Adds values to an option that is a list."""
        return self.with_options(**{option: (*getattr(self.options, option, ()), *values)})


Steps = tuple[Step, ...]


@dataclass(frozen=True)
class Chain:
    target: str
    """The name under which it is published."""
    steps: Steps
    entrant: str | None = None
    """Where several chains compete for one `best`: the target that this one builds."""
    goal: str = "latency"
    """What decides between those."""
    load: Step | None = None
    """How its source is loaded, if not as the plan's is."""
    among: tuple[str, ...] = ()
    """The formats and targets that its `best` asks for by name."""


BEST = Target(
    "best",
    "The fastest right model of all formats and precisions, which may be the source itself.",
    "",
    ("verify", "package"),
    ("package",),
)


def all_stages() -> tuple[Stage, ...]:
    """Lists the declared stages, and the two that no worker runs: `verify` is only a gate, and
    `package` reports on the whole build, so it is written at publishing."""
    formats = declared(Format)
    package = (
        Stage("package", f.name, None, f.toolchain, "", PackageOptions, ends_chain=True)
        for f in formats
        if f.usage
    )
    verify = (Stage("verify", f.name, None, f.toolchain, "", VerifyOptions) for f in formats)
    return (*declared(Stage), *package, *verify)


def all_targets() -> dict[str, Target]:
    return dict(sorted((by_name(Target) | {BEST.name: BEST}).items()))


def position(steps: Steps, id: str) -> int:
    return [step.id for step in steps].index(id)


def fresh_id(kind: str, taken: Container[str]) -> str:
    ids = (kind if number == 1 else f"{kind}-{number}" for number in count(1))
    return next(id for id in ids if id not in taken)
