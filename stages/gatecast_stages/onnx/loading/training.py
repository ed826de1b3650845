"""Puts an ONNX model that was exported in training mode into eval mode."""

import onnx_ir as ir

from gatecast_stages.onnx.nodes import constant_of


def set_eval_mode(model: ir.Model) -> tuple[str, ...]:
    """Switch the model in place, and give a warning if that changes what it computes."""
    changed = {node.op_type for node in model.graph.all_nodes() if _leave_training(node)}
    said = " and ".join(sorted(changed))
    return (f"its {said} ops were in training mode, and are now in eval mode",) if changed else ()


def _leave_training(node: ir.Node) -> bool:
    """Switch one node, unless the caller feeds its flag or its statistics are read."""
    if node.op_type == "Dropout" and node.inputs[2:]:
        flag = constant_of(node.inputs[2])
        if training := flag is not None and bool(flag.numpy()):
            node.resize_inputs(2)
        return training
    if node.op_type == "BatchNormalization" and node.outputs[1:]:
        if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
            return False
        node.attributes.pop("training_mode", None)
        node.resize_outputs(1)
        return True
    return False
