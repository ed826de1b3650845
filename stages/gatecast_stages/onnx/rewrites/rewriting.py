"""What every `rewrite` stage of an ONNX model does around its own edit."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.stage import Job, Product


def rewrite(job: Job[Any], edit: Callable[[ir.Model], int]) -> Product:
    """`edit` works in place, and counts its changes. It may leave nodes unused and names twice."""
    model = read_for_editing(job.model.path)
    if count := edit(model):
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
        write(model, job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)
