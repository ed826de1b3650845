"""Cuts an ONNX model at the tensors that the config names, and fixes inputs to their values."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.model import graph_of, infer_shapes
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.cuts import fixed_value, plan_cut


def cut(model: ir.Model, options: LoadOptions) -> None:
    """Works in place."""
    graph = model.graph
    if not (options.inputs or options.outputs):
        return
    graph.sort()
    if not (asked := plan_cut(graph_of(model), options)):
        return
    infer_shapes(model)
    values = {v.name: v for v in (*graph.inputs, *(v for node in graph for v in node.outputs))}
    for name in {*asked.inputs, *asked.fixed, *asked.outputs}:
        # Inference stops at an op of ONNX Runtime's own, nearly all of which give floats.
        if values[name].type is None:
            given = options.inputs[name].dtype if name in options.inputs else None
            values[name].dtype = _DTYPES[given or "float32"]
    tensors = graph_of(model).tensors
    graph.inputs.clear()
    for name in (*asked.inputs, *asked.fixed):
        old = values[name]
        new = values[name] = ir.Value(name=name, type=old.type, shape=old.shape)
        old.name = f"{name}/cut"
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        if name in asked.inputs:
            graph.inputs.append(new)
        else:
            assert new.dtype
            dims = tensors[name].shape
            array = fixed_value(name, options.inputs[name], new.dtype.numpy().name, dims)
            new.const_value, new.shape = ir.Tensor(array, name=name), ir.Shape(array.shape)
            graph.register_initializer(new)
    graph.outputs.clear()
    graph.outputs.extend(values[name] for name in asked.outputs)
    passes.RemoveUnusedNodesPass()(model)


_DTYPES = {dtype.numpy().name: dtype for dtype in ir.DataType if dtype is not ir.DataType.UNDEFINED}
