"""Applies a recipe with ai-edge-quantizer, on our ranges."""

import re

import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import algorithm_manager, model_modifier, params_generator, recipe_manager
from ai_edge_quantizer.qtyping import TFLOperationName
from ai_edge_quantizer.utils.tfl_flatbuffer_utils import get_op_scope

from gatecast_stages.graph import Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import op_name

_ALL = TFLOperationName.ALL_SUPPORTED
_NO_QUANTIZE = algorithm_manager.AlgorithmName.NO_QUANTIZE


def quantize(original: Flatbuffer, recipe: Recipe) -> Flatbuffer:
    model = original.copy()
    rules = recipe_manager.RecipeManager()
    if recipe.options.mode == "static":
        rules.add_static_config(".*", _ALL, activation_num_bits=8, weight_num_bits=8)
        for boundary in (TFLOperationName.INPUT, TFLOperationName.OUTPUT):
            rules.add_quantization_config(".*", boundary, algorithm_key=_NO_QUANTIZE)
    else:
        rules.add_dynamic_config(".*", _ALL, num_bits=8)
    if scopes := _float_scopes(model, recipe):
        pattern = f"^(?:{'|'.join(map(re.escape, scopes))})$"
        rules.add_quantization_config(pattern, _ALL, algorithm_key=_NO_QUANTIZE)
    ranges = {
        name: {"min": np.full(shape, low, np.float32), "max": np.full(shape, high, np.float32)}
        for index in range(len(model.tensors))
        if (name := model.name(index)) in recipe.ranges
        for low, high in [recipe.ranges[name]]
        for shape in [(1,) * len(model.shape(index))]
    }
    # The `Quantizer` front end would pack and parse the model twice more, and load it once.
    generator = params_generator.ParamsGenerator(model.model)
    parameters = generator.generate_quantization_parameters(rules, ranges, False)
    packed = model_modifier.ModelModifier(model.model).modify_model(parameters, None, False)
    quantized = Flatbuffer(flatbuffer_utils.read_model_from_bytearray(bytes(packed)))
    _restore_interface(quantized, original)
    return quantized


def _float_scopes(model: Flatbuffer, recipe: Recipe) -> list[str]:
    """Calibration sees the main subgraph alone, so a loop's body cannot be static."""
    return [
        get_op_scope(op, subgraph.tensors)
        for subgraph in model.model.subgraphs
        for op in subgraph.operators
        if (
            op_name(model, op) in recipe.float_ops
            if subgraph is model.subgraph
            else recipe.options.mode == "static"
        )
    ]


def _restore_interface(quantized: Flatbuffer, original: Flatbuffer) -> None:
    """The quantizer gives an output's name to the integer tensor before it."""
    for new, old in zip(quantized.subgraph.outputs, original.subgraph.outputs, strict=True):
        name = original.tensors[old].name
        for tensor in quantized.tensors:
            if tensor.name == name:
                tensor.name = name + b"_quantized"
        quantized.tensors[new].name = name
        quantized.set_shape(new, original.shape(old))
