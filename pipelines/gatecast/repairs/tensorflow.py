"""Repairs on the way to TensorFlow."""

from gatecast.repairs.repair import Change, Repair, editing_step
from gatecast.steps import Step, Steps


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
        name="remove-transposes",
        reason="onnx-tf wraps each convolution and pool in a pair of layout transposes",
        fits=_by_onnx_tf,
        foreseen=lambda model: bool({"conv", "depthwise", "pool"} & model.kinds.keys()),
        change=_turning_on("channels_last"),
    ),
    Repair(
        name="native-convolutions",
        reason="onnx-tf splits a grouped or 1-D depthwise convolution into one op per group",
        fits=_by_onnx_tf,
        foreseen=lambda model: "Conv" in model.ops,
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
