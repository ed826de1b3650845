"""`convert: {to: saved-model}` from ONNX, by onnx-tf."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import tensorflow as tf
from onnx_tf.backend import TensorflowBackend
from onnx_tf.backend_tf_module import BackendTFModule
from onnx_tf.pb_wrapper import OnnxNode

from gatecast_stages.errors import StageError
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.flat_graph import FlatGraph, shape_of
from gatecast_stages.tensorflow.from_onnx.prepare import prepared
from gatecast_stages.tensorflow.from_onnx.translator import Translator
from gatecast_stages.tensorflow.options import ConvertOptions
from gatecast_stages.tensorflow.saved_model import SavedModel


class _Backend(TensorflowBackend):
    @classmethod
    def _onnx_initializer_to_input_dict_items(cls, initializers: Any) -> list[tuple[str, Any]]:
        """Make constants of the weights. onnx-tf's own takes each through a Python list."""
        return [(i.name, tf.constant(onnx.numpy_helper.to_array(i))) for i in initializers]


def run(job: Job[ConvertOptions]) -> None:
    model, signature = prepared(job.model.path, job.scratch), job.model.signature
    translate = Translator(model, job.options)
    # The handlers of If, Loop and Scan come back through this. The process ends with the stage.
    TensorflowBackend._onnx_node_to_tensorflow_op = translate
    module = BackendTFModule(translate.handlers, model.opset_import, True, model.graph, _Backend)
    inputs = _legal(spec.name for spec in signature.inputs)
    outputs = [spec.name for spec in signature.outputs]
    # onnx-tf passes weights into its function as arguments. Making constants of them is part of
    # inlining, except where a rule of ours may need their values.
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    captured = () if job.options.inline else {w for node in convolutions for w in node.input[1:]}

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def infer(*arguments: Any) -> dict[str, Any]:
        tensors = {
            name: tf.identity(weights) if name in captured else tf.constant(weights.numpy())
            for name, weights in module.initializer_dict.items()
        }
        tensors |= {**module.handler_variables, **dict(zip(inputs, arguments, strict=True))}
        for node in map(OnnxNode, model.graph.node):
            tensors.update(zip(node.outputs, translate(node, tensors), strict=False))
        return {name: tensors[name] for name in outputs}

    function = infer.get_concrete_function(
        *(tf.TensorSpec(shape_of(s), s.dtype, inputs[s.name]) for s in signature.inputs)
    )
    if job.options.inline and not module.handler_variables:
        results = dict(zip(sorted(outputs), function.outputs, strict=True))
        flat = FlatGraph(
            function.graph.as_graph_def(),
            {name: tensor.name for name, tensor in zip(inputs, function.inputs, strict=True)},
            {name: results[name].name for name in outputs},
        )
        saved = SavedModel.of(flat.pruned().inlined())
    else:
        root = tf.Module()
        root.state = dict(module.handler_variables)
        tf.saved_model.save(root, str(job.destination), function)
        saved = _with_names(SavedModel.read(job.destination), inputs, outputs)
    if any("PyFunc" in node.op for node in saved.nodes):
        raise StageError("onnx-tf can run one of this model's pools only by calling into Python")
    saved.write(job.destination)


def _legal(names: Iterable[str]) -> dict[str, str]:
    """From each name to one that TensorFlow takes for an argument."""
    return {
        name: name if re.fullmatch(r"[a-z][a-z0-9_]*", name) else f"argument_{number}"
        for number, name in enumerate(names)
    }


def _with_names(saved: SavedModel, inputs: dict[str, str], outputs: Sequence[str]) -> SavedModel:
    infos = saved.definition.inputs
    for name, legal in inputs.items():
        if name != legal:
            infos[name].CopyFrom(infos[legal])
            del infos[legal]
            # Python's loader would take the old names from here, and manages without it.
            saved.meta_graph.ClearField("object_graph_def")
    saved.inputs, saved.outputs = list(inputs), list(outputs)
    return saved
