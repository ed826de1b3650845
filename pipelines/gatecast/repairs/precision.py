"""Tries a float model in bfloat16, for a runtime that can compute in it."""

from gatecast.gate.budget import WORTHWHILE
from gatecast.repairs.repair import Repair, editing_step
from gatecast.steps import Step
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.options.precision import PrecisionOptions


def may_choose(step: Step) -> bool:
    """Whether the config leaves the precision open, and the gate would judge the outputs."""
    is_open = isinstance(step.options, PrecisionOptions) and step.options.compute == "auto"
    return is_open and step.gate.outputs != "off"


def _trying_bfloat16(step: Step) -> Step:
    budgets = OutputBudgets.model_validate(step.gate.output_budgets)
    step = step.with_gate(max_ratio=min(step.gate.max_ratio or 1, WORTHWHILE))
    return step.with_options(within=budgets)


REPAIRS = (
    Repair(
        name="use-bfloat16",
        reason="some CPUs compute in bfloat16 up to twice as fast, and it may be close enough",
        fits=may_choose,
        symptom=lambda evidence: not evidence.model.quantized,
        change=editing_step(_trying_bfloat16),
    ),
)
