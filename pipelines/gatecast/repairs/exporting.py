"""Another exporter, where the first one fails."""

from gatecast.repairs.repair import Repair, switching_to

REPAIRS = (
    Repair(
        name="export-with-dynamo",
        reason="the dynamo exporter knows more ops, and does not bake shapes in as tracing can",
        fits=lambda step: step.stage.via == "torchscript" and not step.pinned_via,
        symptom=lambda evidence: not evidence.report or bool(evidence.report.failures),
        change=switching_to("dynamo"),
    ),
)
