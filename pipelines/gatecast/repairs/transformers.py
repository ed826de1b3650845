"""Repairs for attention models."""

from gatecast.repairs.repair import Repair, excluding, inserting_rewrite, quantizes

_FUSED = "MultiHeadAttention"


REPAIRS = (
    Repair(
        name="fuse-attention",
        reason="with the weights in int8, attention and layer norms take most of the time left",
        fits=quantizes("onnx", "dynamic"),
        foreseen=lambda model: {"Softmax", "MatMul", "Transpose"} <= model.ops.keys(),
        change=inserting_rewrite("fuse-attention"),
    ),
    Repair(
        name="drop-unread-tokens",
        reason="a classifier reads one token of its last layer, and the graph computes them all",
        fits=quantizes("onnx", "dynamic"),
        foreseen=lambda model: (
            {"Gather", "LayerNormalization"} <= model.ops.keys()
            and all(len(spec.shape) < 3 for spec in model.signature.outputs)
        ),
        change=inserting_rewrite("drop-unread-tokens"),
    ),
    Repair(
        name="smooth-activations",
        reason="a few large channels set the range of a whole activation",
        fits=quantizes("onnx", "dynamic"),
        symptom=lambda evidence: "MatMul" in evidence.model.ops and evidence.failed("outputs"),
        change=inserting_rewrite("smooth-activations"),
        for_accuracy=True,
    ),
    Repair(
        name="keep-attention-float",
        reason="over a long sequence, attention's own products are quantized too",
        fits=quantizes("onnx", "dynamic"),
        symptom=lambda evidence: _FUSED in evidence.model.ops and evidence.failed("outputs"),
        change=excluding(_FUSED),
        for_accuracy=True,
    ),
)
