"""Makes an ONNX model take several samples at once, and answer probes for each of them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import Probe
from gatecast_stages.onnx.model import add_constant, constant_of

SAMPLES = "gatecast_samples"
"""The last input: how many samples are joined along the first axis of the others."""

_SHAPE_INPUTS = {"Reshape": 1, "Resize": 3}
_REDUCTIONS = {"min": "ReduceMin", "max": "ReduceMax"}
_AXES_AS_INPUT_OPSET = 18


def instrument(model: ir.Model, names: Sequence[str], probes: Sequence[Probe]) -> None:
    """`names` are those that the probes use for the model's inputs, and then for its outputs.

    The first output has a row of extremes for each sample. Each `values` probe adds another.
    """
    graph = model.graph
    values = dict(zip(names, (*graph.inputs, *graph.outputs), strict=True))
    samples = _free_the_batch(model)

    def append(kind: str, *inputs: ir.Value | int, **attributes: int | list[int]) -> ir.Value:
        given = [_integers(model, [v]) if isinstance(v, int) else v for v in inputs]
        graph.append(node := ir.node(kind, given, attributes))
        return node.outputs[0]

    shape = append("Concat", samples, -1, axis=0)
    rows: dict[str, ir.Value] = {}
    extremes, thinned = [], []
    for probe in probes:
        if probe.tensor not in rows:
            rows[probe.tensor] = append("Reshape", values[probe.tensor], shape)
        row = rows[probe.tensor]
        if probe.reads == "values":
            thinned.append(append("Slice", row, 0, np.iinfo(np.int64).max, 1, probe.stride))
        elif model.opset_imports[""] < _AXES_AS_INPUT_OPSET:
            extremes.append(append(_REDUCTIONS[probe.reads], row, axes=[1]))
        else:
            extremes.append(append(_REDUCTIONS[probe.reads], row, 1))
    graph.outputs.clear()
    for output in (append("Concat", *extremes, axis=1), *thinned):
        output.dtype = ir.DataType.FLOAT
        graph.outputs.append(output)
    passes.NameFixPass()(model)


def _free_the_batch(model: ir.Model) -> ir.Value:
    """Exact for one sample. For more it is a guess, which the caller has to check."""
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
            leading = ir.node("Mul", [samples, _integers(model, [first])])
            joined = ir.node("Concat", [leading.outputs[0], _integers(model, rest)], {"axis": 0})
            graph.insert_before(node, [leading, joined])
            node.replace_input_with(place, joined.outputs[0])
    return samples


def _integers(model: ir.Model, values: list[int]) -> ir.Value:
    name = f"gatecast_{len(model.graph.initializers)}"
    return add_constant(model, name, np.array(values, np.int64))
