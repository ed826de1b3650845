"""Repairs for attention models."""

from gatecast.repairs.repair import Repair, inserting_rewrite, quantizes

REPAIRS = (
    Repair(
        name="fuse-attention",
        reason="with the weights in int8, attention and layer norms take most of the time left",
        fits=quantizes("onnx", "dynamic"),
        foreseen=lambda model: {"Softmax", "MatMul", "Transpose"} <= model.ops.keys(),
        change=inserting_rewrite("fuse-attention"),
    ),
    Repair(
        name="smooth-activations",
        reason="a few large channels set the range of a whole activation",
        fits=quantizes("onnx", "dynamic"),
        symptom=lambda evidence: "MatMul" in evidence.model.ops and evidence.failed("outputs"),
        change=inserting_rewrite("smooth-activations"),
        for_accuracy=True,
    ),
)
