"""Applies the identities of `optimize` to a model on its way to another format.

A graph that none of them fits goes to the converter as it is.
"""

from contextlib import suppress
from typing import Any

from gatecast_stages.errors import InputError
from gatecast_stages.onnx.algebra.activations import HARD_SWISH_OPSET
from gatecast_stages.onnx.algebra.simplify import simplify
from gatecast_stages.onnx.model import is_large, read, write
from gatecast_stages.onnx.optimize import folded
from gatecast_stages.onnx.proto import with_opset
from gatecast_stages.stage import Job, Product


def run(job: Job[Any]) -> Product:
    if is_large(model := read(job.model.path)):
        return Product(unchanged=True)
    if any(node.op_type in ("Clip", "HardSigmoid") for node in model.graph):
        # OpenVINO 2026 fuses a HardSwish, and is twice as slow with x * HardSigmoid(x).
        with suppress(InputError):
            model = with_opset(model, HARD_SWISH_OPSET)
    if count := simplify(model := folded(model)):
        write(model, job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)
