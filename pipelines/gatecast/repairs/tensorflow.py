"""Repairs on the way to TensorFlow."""

from gatecast.repairs.repair import Change, Repair, editing_step, inserting_rewrite
from gatecast.steps import Step, Steps
from gatecast_stages.onnx.composite_ops import COMPOSITE_OPS

_WINDOWED = {"conv", "depthwise", "pool"}


def _by_onnx_tf(step: Step) -> bool:
    return step.stage.via == "onnx-tf"


def _turning_on(option: str) -> Change:
    return editing_step(lambda step: step.with_options(**{option: True}))


def _going_native(steps: Steps, index: int) -> Steps:
    last = not any(step.stage.converts for step in steps[index + 1 :])
    change = editing_step(lambda step: step.with_options(native_groups=True, tuned=last))
    return change(steps, index)


REPAIRS = (
    Repair(
        name="expand-composite-ops",
        reason="onnx-tf lacks ops such as Attention, which ONNX defines by simpler ones",
        fits=_by_onnx_tf,
        # Only the error tells of one inside a loop, a branch or a function.
        symptom=lambda evidence: any(op in str(evidence.error) for op in COMPOSITE_OPS),
        foreseen=lambda model: bool(COMPOSITE_OPS & model.ops.keys()),
        change=inserting_rewrite("expand-composite-ops"),
    ),
    Repair(
        name="remove-transposes",
        reason="onnx-tf wraps each convolution and pool in a pair of layout transposes",
        fits=_by_onnx_tf,
        foreseen=lambda model: bool(model.inner_ops or _WINDOWED & model.kinds.keys()),
        change=_turning_on("channels_last"),
    ),
    Repair(
        name="native-convolutions",
        reason="onnx-tf splits a grouped or 1-D depthwise convolution into one op per group",
        fits=_by_onnx_tf,
        foreseen=lambda model: bool(model.inner_ops) or "Conv" in model.ops,
        change=_going_native,
    ),
    Repair(
        name="inline-functions",
        reason="older TensorFlow can take minutes to infer shapes through nested function calls",
        fits=_by_onnx_tf,
        foreseen=lambda model: True,
        change=_turning_on("inline"),
    ),
)
