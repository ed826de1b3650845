"""Repairs for an ONNX model whose layers are inside an `If`."""

from gatecast.repairs.repair import (
    Repair,
    converts_from,
    has_inner_layers,
    inserting_rewrite,
    quantizes,
)
from gatecast_stages.artifact import Artifact


def _hides_layers(model: Artifact) -> bool:
    return "If" in model.ops and has_inner_layers(model) and not model.quantized


REPAIRS = (
    Repair(
        name="open-branches",
        reason="rewrites and the search for accuracy do not reach the layers inside a branch",
        fits=quantizes("onnx", "static"),
        foreseen=_hides_layers,
        change=inserting_rewrite("open-branches", "If"),
    ),
    Repair(
        name="fold-branches",
        reason="a branch on a size or a setting can stop a converter, and hides layers from int8",
        fits=converts_from("onnx"),
        symptom=lambda evidence: evidence.stopped and "If" in evidence.model.ops,
        foreseen=_hides_layers,
        foreseen_in=lambda steps: any(step.mode == "static" for step in steps),
        change=inserting_rewrite("fold-branches"),
    ),
)
