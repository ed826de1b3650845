"""The options of `precision`."""

from typing import Literal

from gatecast_stages.options import Options
from gatecast_stages.options.outputs import OutputBudgets

Compute = Literal["auto", "float32", "bfloat16"]


class PrecisionOptions(Options):
    """Choose the type that float ops compute in, for a runtime that is told so as it loads."""

    compute: Compute = "auto"
    """`auto` takes bfloat16 where real samples show it to be right, and it is faster."""
    within: OutputBudgets | None = None
    """Try bfloat16 within these budgets. The `use-bfloat16` repair sets this from the gate's."""

    @property
    def mode(self) -> str | None:
        """How the step may lose precision. With None, it is held to a float model's standard."""
        return "bfloat16" if self.reads_data or self.compute == "bfloat16" else None

    @property
    def needs_samples(self) -> bool:
        return self.mode is not None

    @property
    def reads_data(self) -> bool:
        return self.compute == "auto" and self.within is not None
