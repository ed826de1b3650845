"""What every `rewrite` stage of an ONNX model does around its own edit."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.onnx.unpacking import unpacked
from gatecast_stages.stage import Job, Product


def rewrite(job: Job[Any], edit: Callable[[ir.Model], int], unpack: bool = True) -> Product:
    """`edit` works in place, and counts its changes. It may leave nodes unused and names twice.

    Without `unpack`, float16 weights stay small, and `edit` cannot read them.
    """
    model = read_for_editing(job.model.path)
    if count := edit(unpacked(model) if unpack else model):
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
        write(model, job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)
