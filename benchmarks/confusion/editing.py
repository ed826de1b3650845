"""Changes the weights or an output of a model file, and keeps its interface.

Both formats have the same two edits. `change_weights` takes a function from a weight's position,
the number of weights and the weight's values to its new values. `change_output` takes the
arithmetic to append to an output, as pairs of an ONNX op's name and its constant, if it has one.
"""

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from gatecast_stages.litert.flatbuffer import Flatbuffer

ELEMENTWISE = ("add", "sub", "mul", "div", "prelu", "where")
"""The constants of these ops are biases, anchors and masks, and do not count as weights."""


def _is_weight(shape):
    return sum(side > 1 for side in shape) > 1 and np.prod(shape) >= 32


class OnnxFile:
    def __init__(self, path):
        self.model = onnx.load(path)

    def write(self, path):
        onnx.save(self.model, path)

    def change_weights(self, change):
        weights = list(self._weights(self.model.graph))
        for position, tensor in enumerate(weights):
            values = change(position, len(weights), numpy_helper.to_array(tensor))
            tensor.ClearField("float_data")
            tensor.raw_data = values.astype(np.float32, copy=False).tobytes()

    def _weights(self, graph):
        constants = {tensor.name: tensor for tensor in graph.initializer}
        others = {n for op in graph.node if op.op_type.lower() in ELEMENTWISE for n in op.input}
        for node in graph.node:
            for attribute in node.attribute:
                if node.op_type == "Constant":
                    constants[node.output[0]] = attribute.t
                elif attribute.HasField("g"):
                    yield from self._weights(attribute.g)
        for name, tensor in constants.items():
            if tensor.data_type == tensor.FLOAT and _is_weight(tensor.dims) and name not in others:
                yield tensor

    def change_output(self, position, arithmetic):
        graph = self.model.graph
        output = graph.output[position].name
        names = [*(f"planted_{step}" for step in range(len(arithmetic))), output]
        for node in graph.node:
            for ends in (node.input, node.output):
                ends[:] = [names[0] if name == output else name for name in ends]
        for step, (kind, constant) in enumerate(arithmetic):
            inputs = [names[step]]
            if constant is not None:
                inputs.append(f"planted_constant_{step}")
                value = numpy_helper.from_array(np.array(constant, np.float32))
                graph.node.append(helper.make_node("Constant", [], inputs[1:], value=value))
            graph.node.append(helper.make_node(kind, inputs, [names[step + 1]]))


class LitertFile:
    """Weights that are stored in float16 become float32, which is what quantizers take."""

    def __init__(self, path):
        model = self.model = Flatbuffer.read(path)
        for code in model.model.operatorCodes:  # Old files fill in only the short field.
            code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        widened = {
            op.outputs[0]: model.add_constant("widened", model.constant(source).astype(np.float32))
            for op in model.ops
            if model.type_of(op) == "DEQUANTIZE"
            and model.is_constant(source := op.inputs[0])
            and model.dtype(source) == "float16"
        }
        for op in model.ops:
            op.inputs = [widened.get(tensor, tensor) for tensor in op.inputs]
        model.prune()

    def write(self, path):
        self.model.write(path)

    def change_weights(self, change):
        model = self.model
        layers = (op for op in model.ops if model.type_of(op).lower() not in ELEMENTWISE)
        read = sorted({t for op in layers for t in op.inputs if t >= 0 and model.is_constant(t)})
        weights = [t for t in read if model.dtype(t) == "float32" and _is_weight(model.shape(t))]
        for position, tensor in enumerate(weights):
            values = change(position, len(weights), model.constant(tensor))
            model.model.buffers[model.tensors[tensor].buffer].data = values.astype("f4").tobytes()

    def change_output(self, position, arithmetic):
        model = self.model
        output = model.subgraph.outputs[position]
        tensors = [*(model.add_tensor("planted", model.shape(output)) for _ in arithmetic), output]
        for op in model.ops:
            op.inputs, op.outputs = (
                [tensors[0] if tensor == output else tensor for tensor in ends]
                for ends in (op.inputs, op.outputs)
            )
        for step, (kind, constant) in enumerate(arithmetic):
            inputs, options = [tensors[step]], None
            if constant is not None:
                inputs.append(model.add_constant("planted", np.array([constant], np.float32)))
                options = getattr(schema, f"{kind}OptionsT")()
            model.ops.append(model.make_op(kind.upper(), inputs, [tensors[step + 1]], options))


FILES = {".onnx": OnnxFile, ".tflite": LitertFile}
