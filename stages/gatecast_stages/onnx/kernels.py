"""Steers a static model towards ONNX Runtime's quickest kernels, around the quantizer."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.model import add_constant, constant_of


def fuse_silu(model: ir.Model) -> None:
    """x * Sigmoid(x) -> QuickGelu(x), in float.

    The int8 sigmoid is a table that is read one byte at a time. Converting to float and back
    around the fused vector kernel takes less time than that and the product do, and rounds less.
    """
    for sigmoid in list(model.graph):
        product = (
            _only_reader(sigmoid.outputs[0], ["Mul"]) if sigmoid.op_type == "Sigmoid" else None
        )
        if product and sigmoid.inputs[0] in product.inputs:
            product.op_type, product.domain = "QuickGelu", "com.microsoft"
            product.attributes["alpha"] = ir.AttrFloat32("alpha", 1.0)
            product.resize_inputs(1)
            product.replace_input_with(0, sigmoid.inputs[0])
            model.graph.remove(sigmoid, safe=True)
            model.opset_imports["com.microsoft"] = 1


def fold_scalar_products(model: ir.Model) -> None:
    """Mul(DQ(q, scale), c) -> DQ(q, scale * c), for c > 0: the same integers, read differently."""
    for product in list(model.graph):
        quantize = (
            _only_reader(product.outputs[0], ["QuantizeLinear"])
            if product.op_type == "Mul"
            else None
        )
        if not quantize:
            continue
        data, factor = (value.producer() if value else None for value in product.inputs)
        after = _only_reader(quantize.outputs[0], ["DequantizeLinear"])
        if (
            not (after and data and data.op_type == "DequantizeLinear")
            or (c := _scalar(factor)) <= 0
        ):
            continue
        scale = constant_of(data.inputs[1])
        if scale is not None and scale.size == 1 and constant_of(data.inputs[0]) is None:
            scaled = add_constant(
                model, f"{product.name}/scale", np.asarray(scale.numpy() * np.float32(c))
            )
            for index, value in enumerate((data.inputs[0], scaled, data.inputs[2])):
                after.replace_input_with(index, value)


def hold_in_float(model: ir.Model, names: Container[str]) -> None:
    """Puts a one-input Sum before each of these ops that has integers on both sides.

    Otherwise the runtime would quantize it as it loads the model, and its weights per tensor.
    """
    for node in [node for node in model.graph if node.name in names]:
        source, result = node.inputs[0], node.outputs[0]
        producer, clamp = (
            source.producer() if source else None,
            _only_reader(result, ["Relu", "Clip"]),
        )
        quantized = _only_reader(clamp.outputs[0] if clamp else result, ["QuantizeLinear"])
        if quantized and producer and producer.op_type == "DequantizeLinear":
            held = ir.Value(name=f"{node.name}/held")
            model.graph.insert_before(
                node, ir.node("Sum", [source], outputs=[held], name=held.name)
            )
            node.replace_input_with(0, held)


def _scalar(dequantize: ir.Node | None) -> float:
    """The value of a quantized scalar constant, or 0 for anything else."""
    if not dequantize or dequantize.op_type != "DequantizeLinear":
        return 0
    parts = [
        t.numpy() for t in map(constant_of, dequantize.inputs) if t is not None and t.size == 1
    ]
    return (
        float((int(parts[0].item()) - int(parts[2].item())) * parts[1].item())
        if len(parts) == 3
        else 0
    )


def _only_reader(value: ir.Value, types: Container[str]) -> ir.Node | None:
    readers = value.consumers()
    alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if alone and readers[0].op_type in types else None
