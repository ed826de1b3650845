"""Keeps an ONNX model on ONNX Runtime's fast kernels."""

from gatecast.repairs.repair import (
    Repair,
    converts_from,
    editing_step,
    inserting_rewrite,
    keeping_float,
    may_have,
    may_use_float,
    quantizes,
)
from gatecast.steps import Step, Steps
from gatecast_stages.artifact import Artifact

_UNSIGN = "unsign-activations"


def _unsigning(steps: Steps, index: int) -> Steps:
    """Inserts the rewrite that makes activations unsigned. An integer kernel rounds otherwise than
    the float ops that it replaces. So the outputs are checked at `quantize`, against the model from
    before the rewrite, and not as a float edit's."""
    return tuple(
        step.with_gate(outputs="off") if step.id == _UNSIGN and step.serves else step
        for step in inserting_rewrite(_UNSIGN)(steps, index)
    )


def _ends_in_onnx_and_may_grow(steps: Steps) -> bool:
    """Whether speed in ONNX Runtime is all that counts. The forms add ops and weights."""
    leaves = any(map(converts_from("onnx"), steps))
    return not leaves and not any(map(_minds_the_graph, steps))


def _minds_the_graph(step: Step) -> bool:
    """Whether a step aims at a size, or names ops that have to stay as they are."""
    shrinks = step.mode not in (None, "static") or getattr(step.options, "goal", None) == "size"
    return bool(shrinks or step.gate.max_size_mb or getattr(step.options, "exclude", ()))


def _outside_a_browser(steps: Steps) -> bool:
    """In WebAssembly, each repair that asks this made int8 layers 15% to 50% slower."""
    return not any("browser" in step.gate.runtime for step in steps)


def _may_be_spelled_out(model: Artifact) -> bool:
    """Whether it has the ops that the identities of `optimize` gain most from."""
    ops = model.ops.keys()
    around_layers = "Conv" in ops and not ops.isdisjoint(("Mul", "Div", "Slice", "SpaceToDepth"))
    return (around_layers or {"Equal", "MatMul"} <= ops) and not (model.quantized or "If" in ops)


REPAIRS = (
    Repair(
        name="simplify-first",
        reason="a converter keeps the scales, activations and look-ups that are spelled out",
        fits=converts_from("onnx"),
        foreseen=_may_be_spelled_out,
        change=inserting_rewrite("simplify-first"),
    ),
    Repair(
        name="suit-kernels",
        reason="some layers run faster in another form, which is kept where it is measured to",
        fits=lambda step: step.stage.takes == "onnx" and step.kind == "optimize",
        foreseen=lambda model: may_have("Conv")(model) and not model.quantized,
        foreseen_in=_ends_in_onnx_and_may_grow,
        change=inserting_rewrite("suit-kernels"),
    ),
    Repair(
        name="mean-as-pool",
        reason="GlobalAveragePool has an int8 kernel, and ReduceMean has none",
        fits=quantizes("onnx", "static"),
        foreseen=may_have("ReduceMean"),
        change=inserting_rewrite("mean-as-pool", "ReduceMean"),
    ),
    Repair(
        name="decompose-hard-swish",
        reason="HardSwish and HardSigmoid have no int8 kernel, and the Add and Mul in them do",
        fits=quantizes("onnx", "static"),
        foreseen=may_have("HardSwish", "HardSigmoid"),
        foreseen_in=_outside_a_browser,
        change=inserting_rewrite("decompose-hard-swish", "HardSwish", "HardSigmoid"),
    ),
    Repair(
        name="fold-channel-scales",
        reason="BatchNormalization has no int8 kernel, and a depthwise convolution has",
        fits=quantizes("onnx", "static"),
        foreseen=may_have("BatchNormalization"),
        change=inserting_rewrite("fold-channel-scales", "BatchNormalization"),
    ),
    Repair(
        name="pad-channels",
        reason="the direct int8 kernels need a multiple of 4 channels, or of 16 if depthwise",
        fits=quantizes("onnx", "static"),
        foreseen=may_have("Conv"),
        foreseen_in=_outside_a_browser,
        change=inserting_rewrite("pad-channels"),
    ),
    Repair(
        name="keep-silu-float",
        reason="the fused float SiLU is faster than the int8 sigmoid and product, and closer",
        fits=lambda step: quantizes("onnx", "static")(step) and may_use_float(step),
        foreseen=lambda model: "Sigmoid" in model.ops and "Mul" in model.ops,
        foreseen_in=_outside_a_browser,
        change=keeping_float("silu"),
    ),
    Repair(
        name="vectorise-elu",
        reason="Elu has no vector kernel, and the Exp, Min and Max that make it up do",
        fits=lambda step: step.stage.takes == "onnx" and step.kind in ("optimize", "quantize"),
        foreseen=lambda model: "Elu" in model.ops,
        change=inserting_rewrite("vectorise-elu", "Elu"),
    ),
    Repair(
        name=_UNSIGN,
        reason="on x86, the layers around a signed activation with several readers run in float",
        fits=quantizes("onnx", "static"),
        symptom=lambda evidence: "QuantizeLinear" in evidence.model.ops,
        change=_unsigning,
    ),
    Repair(
        name="keep-convolutions-float",
        reason="a dynamically quantized convolution becomes ConvInteger, far slower than float",
        fits=quantizes("onnx", "dynamic"),
        foreseen=lambda model: (
            any(weights.op == "Conv" for weights in model.weights or ()) or "Conv" in model.ops
        ),
        change=keeping_float("conv", "depthwise"),
    ),
    Repair(
        name="keep-arithmetic-float",
        reason="the low-bit kernels round their inputs, are slow on many rows, and need a recent "
        "runtime",
        fits=quantizes("onnx", "weight-only"),
        symptom=lambda evidence: (
            (evidence.report is None or bool(evidence.report.failures.keys() - {"weights"}))
            and any(one.op in ("MatMul", "Gemm", "Gather") for one in evidence.model.weights or ())
        ),
        change=editing_step(lambda step: step.with_options(float_arithmetic=True)),
    ),
)
