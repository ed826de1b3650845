"""Turns a signature into one flat graph: variables become constants, and calls their bodies."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import VARIABLES, FlatGraph
from gatecast_stages.tensorflow.saved_model import SavedModel

_STATE = re.compile(
    r"Assign|^(Resource)?(Scatter(?!Nd$|NdNonAliasing)|(Sparse)?Apply|CountUpTo)|^LookupTable"
)
"""The ops that write to a variable, or need a table that loading the model fills."""


def run(job: Job[OptimizeOptions]) -> Product:
    """The `optimize` stage. It leaves alone a model that would lose state or a signature."""
    model = SavedModel.read(job.model.path)
    if model.keys[1:] or any(_STATE.search(node.op) for node in model.nodes):
        return Product(unchanged=True)
    frozen = SavedModel.of(freeze(job.model.path, model))
    frozen.rename_signature(model.key)
    frozen.write(job.destination)
    return Product()


def freeze(folder: Path, model: SavedModel) -> FlatGraph:
    if not any(node.op in VARIABLES for node in model.nodes):
        return model.flat.pruned().inlined()
    loaded = tf.saved_model.load(str(folder), model.tags)  # It owns the variables: keep it alive.
    function = loaded.signatures[model.key]
    flat = freeze_function(function, function._arg_keywords, sorted(function.structured_outputs))
    return FlatGraph(
        flat.graph,
        {name: flat.inputs[name] for name in model.inputs},
        {name: flat.outputs[name] for name in model.outputs},
    )


def freeze_function(function: Any, inputs: Sequence[str], outputs: Sequence[str]) -> FlatGraph:
    """Freeze a concrete function, and give its flattened arguments and results these names."""
    frozen = convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    flat = FlatGraph(
        frozen.graph.as_graph_def(),
        {name: tensor.name for name, tensor in zip(inputs, frozen.inputs, strict=False)},
        {name: tensor.name for name, tensor in zip(outputs, frozen.outputs, strict=True)},
    )
    return flat.pruned()
