"""`convert: {to: saved-model}` from ONNX, by onnx-tf."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import tensorflow as tf

from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.flat_graph import FlatGraph, shape_of
from gatecast_stages.tensorflow.from_onnx.prepare import prepared
from gatecast_stages.tensorflow.from_onnx.translator import Translator
from gatecast_stages.tensorflow.options import ConvertOptions
from gatecast_stages.tensorflow.saved_model import SavedModel


def run(job: Job[ConvertOptions]) -> None:
    model, signature = prepared(job.model.path, job.scratch), job.model.signature
    translator = Translator(model, job.options)
    inputs = _legal(spec.name for spec in signature.inputs)
    outputs = [spec.name for spec in signature.outputs]
    # onnx-tf passes weights into its function as arguments. Making constants of them is part of
    # inlining, except where a rule of ours may need their values.
    convolutions = (node for node in model.graph.node if node.op_type == "Conv")
    captured = () if job.options.inline else {w for node in convolutions for w in node.input[1:]}
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    outside = {name: tf.constant(weights.pop(name)) for name in weights.keys() & captured}

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def infer(*arguments: Any) -> dict[str, Any]:
        tensors = {name: tf.constant(value) for name, value in weights.items()}
        tensors |= {name: tf.identity(outside[name]) for name in sorted(outside)}
        tensors |= dict(zip(inputs, arguments, strict=True))
        return dict(zip(outputs, translator.run(model.graph, tensors), strict=True))

    function = infer.get_concrete_function(
        *(tf.TensorSpec(shape_of(s), s.dtype, inputs[s.name]) for s in signature.inputs)
    )
    if job.options.inline:
        results = dict(zip(sorted(outputs), function.outputs, strict=True))
        flat = FlatGraph(
            function.graph.as_graph_def(),
            {name: tensor.name for name, tensor in zip(inputs, function.inputs, strict=True)},
            {name: results[name].name for name in outputs},
        )
        saved = SavedModel.of(flat.pruned().inlined())
    else:
        tf.saved_model.save(tf.Module(), str(job.destination), function)
        saved = _with_names(SavedModel.read(job.destination), inputs, outputs)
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
