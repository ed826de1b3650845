"""Steers a static model towards ONNX Runtime's quickest kernels."""

from collections.abc import Container

import onnx_ir as ir

from gatecast_stages.onnx.nodes import constant_of, made_by, only_reader, shaped_like
from gatecast_stages.onnx.quantization.static import PASSING
from gatecast_stages.onnx.tape import CONTRIB, Tape


def fuse_silu(model: ir.Model) -> None:
    """x * Sigmoid(x) -> QuickGelu(x), in float.

    The int8 sigmoid is a table that is read one byte at a time. Converting to float and back
    around the fused vector kernel takes less time than that and the product do, and rounds less.
    """
    for sigmoid in list(model.graph):
        product = only_reader(sigmoid.outputs[0], ["Mul"]) if sigmoid.op_type == "Sigmoid" else None
        if product and sigmoid.inputs[0] in product.inputs:
            product.op_type, product.domain = "QuickGelu", CONTRIB
            product.attributes["alpha"] = ir.AttrFloat32("alpha", 1.0)
            product.resize_inputs(1)
            product.replace_input_with(0, sigmoid.inputs[0])
            model.graph.remove(sigmoid, safe=True)
            model.opset_imports[CONTRIB] = 1


def suit_pool(node: ir.Node) -> bool:
    """Whether an op can be left to the integer kernels, once a setting that does nothing is gone.

    The runtime fuses an AveragePool with `dilations` too, and its integer kernel then refuses them.
    """
    if node.op_type == "AveragePool" and set(node.attributes.get_ints("dilations", ())) <= {1}:
        node.attributes.pop("dilations", None)
        return not _miscounts_padding(node)
    return node.op_type != "AveragePool"


def _miscounts_padding(node: ir.Node) -> bool:
    """Whether a pool's last window may overhang its padding.

    The integer kernel then divides by the whole window, and the float one by the part inside.
    """
    settings, data = node.attributes, node.inputs[0] if node.op_type == "AveragePool" else None
    if not (data and settings.get_int("ceil_mode") and settings.get_int("count_include_pad")):
        return False
    sizes = settings.get_ints("kernel_shape", ())
    strides = settings.get_ints("strides", [1] * len(sizes))
    pads = settings.get_ints("pads", [0, 0] * len(sizes))
    sides = data.shape[2:] if data.shape else [None] * len(sizes)
    return any(
        not isinstance(side, int) or (side + sum(pads[axis :: len(sizes)]) - size) % stride
        for axis, (side, size, stride) in enumerate(zip(sides, sizes, strides, strict=True))
    )


def hold_in_float(model: ir.Model, names: Container[str]) -> None:
    """Puts a one-input Sum before each of these ops that has integers on both sides.

    Otherwise the runtime would quantize it as it loads the model, and its weights per tensor.
    """
    for node in [node for node in model.graph if node.name in names]:
        source, result = node.inputs[0], node.outputs[0]
        clamp = only_reader(result, ["Relu", "Clip"])
        quantized = only_reader(clamp.outputs[0] if clamp else result, ["QuantizeLinear"])
        if quantized and made_by(source, "DequantizeLinear"):
            node.replace_input_with(0, Tape(model, node)("Sum", source, named=f"{node.name}/held"))


def shield_branches(model: ir.Model) -> None:
    """Puts Max(x, x) between a dequantized tensor and the branches or loops that read it.

    ONNX Runtime carries a rounding forward through ops that only move values. It aborts the process
    where that reaches a reader in another graph. It neither crosses nor removes this op.
    """
    for node in list(model.graph.all_nodes()):
        for value in node.outputs:
            inner = [use for use in value.uses() if use.node.graph is not node.graph]
            if inner and node.graph is not None and _is_dequantized(value):
                shield = ir.node("Max", [value, value], name=f"{value.name}/shield")
                shield.outputs[0].name = shield.name
                node.graph.insert_after(node, shield)
                for reader, index in inner:
                    reader.replace_input_with(index, shaped_like(shield.outputs[0], value))


def _is_dequantized(value: ir.Value | None) -> bool:
    """Whether it is a rounded activation that has at most been moved since."""
    while value and (node := value.producer()):
        if node.op_type == "DequantizeLinear":
            return constant_of(node.inputs[0]) is None
        value = node.inputs[0] if node.op_type in (*PASSING, "Identity") else None
    return False
