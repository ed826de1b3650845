"""Keeps a quantized ONNX model on ONNX Runtime's fast kernels."""

from dataclasses import replace

from gatecast.repairs.repair import (
    Repair,
    inserting_rewrite,
    keeping_float,
    may_have,
    may_use_float,
    quantizes,
)
from gatecast.steps import Steps

_UNSIGN = "unsign-activations"


def _unsigning(steps: Steps, index: int) -> Steps:
    """Inserts the rewrite that makes activations unsigned. An integer kernel rounds otherwise than
    the float ops that it replaces. So the outputs are checked at `quantize`, against the model from
    before the rewrite, and not as a float edit's."""
    return tuple(
        replace(step, gate=step.gate.model_copy(update={"outputs": "off"}))
        if step.id == _UNSIGN and step.serves
        else step
        for step in inserting_rewrite(_UNSIGN)(steps, index)
    )


REPAIRS = (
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
        change=inserting_rewrite("pad-channels"),
    ),
    Repair(
        name="keep-silu-float",
        reason="the fused float SiLU is faster than the int8 sigmoid and product, and closer",
        fits=lambda step: quantizes("onnx", "static")(step) and may_use_float(step),
        foreseen=lambda model: "Sigmoid" in model.ops and "Mul" in model.ops,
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
)
