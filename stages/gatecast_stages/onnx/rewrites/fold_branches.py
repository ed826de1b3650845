"""Replaces each `If` on a size or a setting with the branch that all samples take.

A setting is an input of one integer, such as a sample rate. The model keeps its inputs, and a call
that would have taken another branch fails, where it would otherwise give a wrong result.
"""

import math
from functools import partial, reduce

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.control_flow.opening import branch_of, dissolve
from gatecast_stages.onnx.control_flow.usual import usual_conditions
from gatecast_stages.onnx.model import graph_of, read_for_editing, write
from gatecast_stages.onnx.nodes import constant_of, input_of
from gatecast_stages.onnx.optimize import slimmed
from gatecast_stages.onnx.proto import with_opset
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.options import SampledOptions
from gatecast_stages.samples.stream import Samples
from gatecast_stages.sources.data_sizes import reached_by
from gatecast_stages.stage import Job, Product

_AXES_AS_INPUT_OPSET = 13
_GUARD = "this call needs a branch that the build left out"
"""The name of the op that fails, which a runtime's error shows."""


def run(job: Job[SampledOptions]) -> Product:
    model = with_opset(read_for_editing(job.model.path), _AXES_AS_INPUT_OPSET)
    inputs, count = job.model.signature.inputs, len(model.graph.outputs)
    data = {spec.name for spec in inputs if "float" in spec.dtype or set(spec.shape) - {1}}
    for node, condition in usual_conditions(job, model, partial(_apart_from, data, model)):
        op = Tape(model, name=f"{node.name}/guard")
        found = op("Squeeze", dissolve(node, branch_of(condition)))
        differs = op("Cast", op("Not", found) if condition else found, to=int(ir.DataType.INT32))
        differs.dtype, differs.shape = ir.DataType.INT32, ir.Shape(())
        model.graph.outputs.append(differs)
    if not (folded := len(model.graph.outputs) - count):
        return Product(facts={"rewritten": 0}, unchanged=True)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    model = slimmed(model)
    checks = [model.graph.outputs.pop() for _ in range(folded)]
    if checks := [check for check in checks if not _is_constant(check)]:
        _guard(model, checks)
    passes.RemoveUnusedNodesPass()(model)
    write(model, job.destination)
    return Product(facts={"rewritten": folded}, warnings=(_warning(job, data),) if checks else ())


def _apart_from(data: set[str], model: ir.Model) -> list[ir.Node]:
    """The `If` ops whose condition does not depend on the values of these inputs."""
    passes.NameFixPass()(model)
    varying = set().union(*reached_by(graph_of(model), data))
    branching = (node for node in model.graph if node.op_type == "If")
    return [node for node in branching if input_of(node, 0).name not in varying]


def _is_constant(check: ir.Value) -> bool:
    """onnxslim leaves the last op before an output, even one of a constant."""
    node = check.producer()
    return constant_of(node.inputs[0] if node else check) is not None


def _guard(model: ir.Model, checks: list[ir.Value]) -> None:
    """Passes the smallest output through a look-up that is out of range unless all checks are 0."""
    outputs, op = model.graph.outputs, Tape(model, name="gatecast/guard")
    old = min((value for value in outputs if value.producer()), key=_size)
    rows = op("Unsqueeze", old, op.integers(0))
    # There is always a sum, since TFLiteConverter 2.22 breaks on an index that is a cast boolean.
    index = reduce(partial(op, "Add"), checks if checks[1:] else checks * 2)
    new = op("Gather", rows, index, named=_GUARD)
    new.name, new.type, new.shape, old.name = old.name, old.type, old.shape, f"{old.name}/unchecked"
    outputs[list(outputs).index(old)] = new


def _size(value: ir.Value) -> float:
    dims = [None] if value.shape is None else value.shape
    return math.prod(dim if isinstance(dim, int) else 64 for dim in dims)


def _warning(job: Job[SampledOptions], data: set[str]) -> str:
    assert job.feed
    sample = zip(job.feed.inputs, next(iter(Samples(job.feed))).load(), strict=True)
    shown = (
        f"{spec.name} of shape {list(x.shape)}"
        if spec.name in data
        else f"{spec.name} = {x.item()}"
        for spec, x in sample
    )
    return (
        f"the model has only the branches that the samples take, as with {', '.join(shown)}. "
        "A call that needs another one fails with an index out of range. Make a build for each"
    )
