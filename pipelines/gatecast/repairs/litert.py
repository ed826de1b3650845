"""Keeps a quantized LiteRT model inside XNNPACK, and on its most exact kernels."""

from gatecast.repairs.repair import Repair, inserting_rewrite, keeping_float, quantizes

REPAIRS = (
    Repair(
        name="keep-depthwise-float",
        reason="XNNPACK has no dynamic-range depthwise convolution, and its float one is fast",
        fits=lambda step: step.stage.takes == "litert" and step.mode == "dynamic",
        symptom=lambda evidence: "DEPTHWISE_CONV_2D" in evidence.outside_delegate,
        change=keeping_float("depthwise"),
    ),
    Repair(
        name="decompose-hard-swish",
        reason="XNNPACK has no int8 HARD_SWISH, but has the ADD and MUL that make it up",
        fits=quantizes("litert", "static"),
        symptom=lambda evidence: "HARD_SWISH" in evidence.outside_delegate,
        change=inserting_rewrite("decompose-hard-swish", "HARD_SWISH"),
    ),
    Repair(
        name="fold-channel-scales",
        reason="a depthwise convolution has a step for each channel's factor, and a MUL has one",
        fits=quantizes("litert", "static"),
        symptom=lambda evidence: evidence.failed("outputs") and "MUL" in evidence.model.ops,
        change=inserting_rewrite("fold-channel-scales", "MUL"),
        for_accuracy=True,
    ),
)
