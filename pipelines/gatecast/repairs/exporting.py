"""Another exporter, where the first one fails."""

from gatecast.repairs.repair import Repair, switching_to

REPAIRS = (
    Repair(
        name="export-with-dynamo",
        reason="the dynamo exporter knows more ops, and does not bake shapes in as tracing can",
        fits=lambda step: step.stage.via == "torchscript" and not step.pinned_via,
        symptom=lambda evidence: evidence.stopped,
        # Tracing knows no PT2E op, and takes the sizes that a program reads for constants.
        foreseen=lambda model: model.quantized or "aten.sym_size.int" in model.ops,
        change=switching_to("dynamo"),
    ),
)
