"""Writes a static model, with its quantizers where OpenVINO's CPU plugin wants them.

The plugin runs a layer's bias, activation function and sum in float, inside the layer's own kernel,
and rounds once at the end. So only what a layer reads is rounded, and no op needs an int8 kernel.
"""

import numpy as np
import openvino.opset13 as ops

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import WEIGHTED, Graph, Op, Quantized, Recipe
from gatecast_stages.openvino.model import (
    Model,
    Node,
    Output,
    constant_of,
    name_of,
    nodes_of,
    redirect,
)
from gatecast_stages.quantization.weights import round_kernels, weight_levels

_PASSING = (
    "MaxPool", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "ShuffleChannels", "Concat",
    "Interpolate", "Pad",
)  # fmt: skip
"""They move integers as well as floats, so their inputs can be rounded already."""
_OUTPUT_AXES = {"Convolution": (0,), "GroupConvolution": (0, 1), "ConvolutionBackpropData": (1,)}
_NO_STEP = 1e-18


def quantize(model: Model, graph: Graph, recipe: Recipe) -> Quantized:
    """Quantizes a model in place. Of the ops that stay float, it reports the layers."""
    nodes = nodes_of(model)
    values = {name_of(value): value for node in nodes.values() for value in node.outputs()}
    weighted = [op for op in graph.ops if op.kind in WEIGHTED and not op.folded]
    layers = [op for op in weighted if _can_round(graph, op, recipe)]
    left = [op for op in weighted if op not in layers]
    readers = {op.name for op in graph.ops} - recipe.float_ops - {op.name for op in left}
    for name, limits in _rounded_tensors(graph, layers, recipe).items():
        ports = values[name].get_target_inputs()
        ports = [port for port in ports if port.get_node().friendly_name in readers]
        redirect(ports, _quantizer(values[name], *limits))
    for op in layers:
        _round_weights(nodes[op.name], weight_levels(op.kind == "depthwise", recipe.options))
    for op in (op for op in left if op.name in recipe.halved_ops):
        _halve_weights(nodes[op.name])
    return Quantized(tuple(left))


def _can_round(graph: Graph, op: Op, recipe: Recipe) -> bool:
    weights = graph.tensors[op.inputs[1]]
    plain = weights.constant and (op.kind != "matmul" or len(weights.shape or ()) == 2)
    return plain and op.name not in recipe.float_ops and op.inputs[0] in recipe.ranges


def _rounded_tensors(graph: Graph, layers: list[Op], recipe: Recipe) -> dict[str, Range]:
    """Gives the layers' inputs, and the tensors that only pass their values on to those."""
    found = {op.inputs[0]: recipe.ranges[op.inputs[0]] for op in layers}
    for op in (op for op in layers if op.type == "ConvolutionBackpropData"):
        low, high = found[op.inputs[0]]
        if low < -high / 510:  # That needs a zero point, which its integer kernel does not take.
            step = max(-low / 128, high / 127)
            found[op.inputs[0]] = (-128 * step, 127 * step)
    for op in reversed(graph.ops):
        if op.type in _PASSING and op.name not in recipe.float_ops and op.outputs[0] in found:
            name = op.outputs[0]
            readers = graph.consumers[name]
            if name in graph.outputs or any(one.name in recipe.float_ops for one in readers):
                continue
            for source in op.inputs[: None if op.kind == "concat" else 1]:
                alone = len(graph.consumers[source]) == 1 and source not in graph.outputs
                if alone and source in recipe.ranges:
                    found[source] = found[name]
    return found


def _quantizer(value: Output, low: float, high: float) -> Output:
    """Rounds to 256 levels with zero among them. A zero point measured no slower than none."""
    step = max(max(high, 0) - min(low, 0), _NO_STEP) / 255
    zero = round(-min(low, 0) / step)
    ends = [np.float32(-zero * step), np.float32((255 - zero) * step)]
    return ops.fake_quantize(value, *ends, *ends, 256, name=f"{name_of(value)}/quantized").output(0)


def _round_weights(node: Node, levels: int) -> None:
    weights, name = node.input_value(1).get_node().data, f"{node.friendly_name}/weights"
    kept = _OUTPUT_AXES.get(node.get_type_name()) or (0 if node.get_transpose_b() else 1,)
    others = tuple(axis for axis in range(weights.ndim) if axis not in kept)
    steps = np.abs(weights).max(others, keepdims=True) / np.float32(levels)
    steps[steps < _NO_STEP] = 1
    channels = weights.shape[: 3 if len(kept) == 2 else 2]
    kernels = (weights / steps).reshape(np.prod(channels[:-1]), channels[-1], -1)
    integers = round_kernels(kernels).clip(-levels, levels).astype(np.int8).reshape(weights.shape)
    widened = ops.convert(ops.constant(integers, name=name), "f32", name=f"{name}/widened")
    scaled = ops.multiply(widened, ops.constant(steps, name=f"{name}/steps"), name=f"{name}/scaled")
    node.input(1).replace_source_output(scaled.output(0))


def _halve_weights(node: Node) -> None:
    weights, name = constant_of(node.input_value(1)), f"{node.friendly_name}/weights"
    if weights is not None and np.abs(weights).max() <= np.finfo(np.float16).max:
        halves = ops.constant(weights.astype(np.float16), name=name)
        node.input(1).replace_source_output(ops.convert(halves, "f32").output(0))
