"""Makes an ONNX model take several samples at once, and answer probes for each of them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import Probe
from gatecast_stages.onnx.nodes import constant_of
from gatecast_stages.onnx.tape import Tape

SAMPLES = "gatecast_samples"
"""The last input: how many samples are joined along the first axis of the others."""

_SHAPE_INPUTS = {"Reshape": 1, "Resize": 3}
_REDUCTIONS = {"min": "ReduceMin", "max": "ReduceMax"}


def instrument(model: ir.Model, names: Sequence[str], probes: Sequence[Probe]) -> None:
    """Adds the probes, which call the model's inputs and then its outputs by these `names`.

    The first output has a row of extremes for each sample. Each `values` probe adds another.
    """
    graph = model.graph
    values = dict(zip(names, (*graph.inputs, *graph.outputs), strict=True))
    samples, op = _free_the_batch(model), Tape(model)
    shape = op("Concat", samples, [-1], axis=0)
    rows: dict[str, ir.Value] = {}
    extremes, thinned = [], []
    for probe in probes:
        if probe.tensor not in rows:
            rows[probe.tensor] = op("Reshape", values[probe.tensor], shape)
        row = rows[probe.tensor]
        if probe.reads == "values":
            thinned.append(op("Slice", row, [0], [np.iinfo(np.int64).max], [1], [probe.stride]))
        else:
            extremes.append(op.reduce(_REDUCTIONS[probe.reads], row, [1]))
    graph.outputs.clear()
    for output in (op("Concat", *extremes, axis=1), *thinned):
        output.dtype = ir.DataType.FLOAT
        graph.outputs.append(output)
    passes.NameFixPass()(model)


def _free_the_batch(model: ir.Model) -> ir.Value:
    """Frees the first axis. For more than one sample that is a guess, which callers check."""
    graph = model.graph
    for value in graph.inputs:
        if value.shape:
            value.shape = ir.Shape([None, *value.shape[1:]])
    graph.inputs.append(samples := ir.val(SAMPLES, ir.DataType.INT64, (1,)))
    for node in list(graph):
        for output in node.outputs:
            output.shape = None
        place = _SHAPE_INPUTS.get(node.op_type, len(node.inputs))
        constant = constant_of(node.inputs[place]) if node.inputs[place:] else None
        if constant is None or not constant.size or constant_of(node.inputs[0]) is not None:
            continue
        first, *rest = constant.numpy().tolist()
        if first > 0:
            op = Tape(model, node)
            shape = op("Concat", op("Mul", samples, [first]), np.array(rest, np.int64), axis=0)
            node.replace_input_with(place, shape)
    return samples
