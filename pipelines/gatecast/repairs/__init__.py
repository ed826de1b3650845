"""Repairs: each a symptom, a change to the plan, and the reason."""

from gatecast.repairs import (
    branches,
    exporting,
    litert,
    measured,
    onnx,
    optimizing,
    precision,
    tensorflow,
    transformers,
)
from gatecast.repairs.repair import Repair
from gatecast.steps import Steps
from gatecast_stages.catalog import declared


def all_repairs() -> tuple[Repair, ...]:
    modules = (
        exporting,
        branches,
        tensorflow,
        transformers,
        litert,
        onnx,
        optimizing,
        precision,
        measured,
    )
    return (*(repair for module in modules for repair in module.REPAIRS), *declared(Repair))


def with_pinned_repairs(steps: Steps) -> Steps:
    for step in steps:
        for repair in all_repairs():
            if step.gate.repair and repair.name in (step.gate.repairs or ()) and repair.fits(step):
                steps = repair.apply(steps, step.id)
    return steps
