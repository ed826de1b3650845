"""A repair that changes the options of that stage."""

from gatecast.repairs.repair import Repair, editing_step

DECLARATIONS = (
    Repair(
        name="stamp-convolutions",
        reason="a model with convolutions should say so",
        fits=lambda step: step.kind == "stamp",
        foreseen=lambda model: "Conv" in model.ops,
        change=editing_step(lambda step: step.with_options(text="has convolutions")),
    ),
)
