"""Applies the modes that round only the weights, with ai-edge-quantizer."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import algorithm_manager, model_modifier, params_generator, recipe_manager
from ai_edge_quantizer.qtyping import TFLOperationName
from ai_edge_quantizer.transformation_performer import TransformationPerformer
from ai_edge_quantizer.transformations import dequant_insert
from ai_edge_quantizer.utils.tfl_flatbuffer_utils import get_op_scope

from gatecast_stages.errors import InputError
from gatecast_stages.graph import Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import op_name

BLOCK = 32

_ALL = TFLOperationName.ALL_SUPPORTED
_NO_QUANTIZE = algorithm_manager.AlgorithmName.NO_QUANTIZE


def _shift_places(performer: Any, subgraph: int, first: int, added: int) -> None:
    """ai-edge-quantizer 0.10 copies the places of all ops twice here, once for each tensor."""
    if added:
        places = performer._original_op_id_map
        places[subgraph] = np.asarray(places[subgraph])
        places[subgraph][first:] += added


def _dequantize(step: Any, insert: Any = dequant_insert.insert_dequant) -> Any:
    """ai-edge-quantizer 0.10 names a shared weight's copy with text, and then adds bytes to it."""
    if isinstance((tensor := step.subgraph.tensors[step.tensor_id]).name, str):
        tensor.name = tensor.name.encode()
    return insert(step)


TransformationPerformer._update_op_id_map = _shift_places
dequant_insert.insert_dequant = _dequantize


def with_rounded_weights(original: Flatbuffer, recipe: Recipe) -> Flatbuffer:
    model = original.copy()
    # The `Quantizer` front end would pack and parse the model twice more, and load it once.
    generator = params_generator.ParamsGenerator(model.model)
    parameters = generator.generate_quantization_parameters(_rules(model, recipe), {}, False)
    packed = model_modifier.ModelModifier(model.model).modify_model(parameters, None, False)
    root = flatbuffer_utils.read_model_from_bytearray(bytes(packed))
    return Flatbuffer(root, original.attachments)


def _rules(model: Flatbuffer, recipe: Recipe) -> recipe_manager.RecipeManager:
    options, rules = recipe.options, recipe_manager.RecipeManager()
    if options.mode == "dynamic":
        rules.add_dynamic_config(".*", _ALL, 8)
    elif options.mode == "weight-only":
        rules.add_weight_only_config(".*", _ALL, 8)
        if options.weights == "int4":
            dense = [op for op in model.ops if _fills_blocks(model, op)]
            rules.add_weight_only_config(
                _pattern(get_op_scope(op, model.tensors) for op in dense), _ALL, 4
            )
    elif options.activations:
        raise InputError("LiteRT's CPU kernels do not compute in float16. Remove `activations`")
    else:
        casting = algorithm_manager.AlgorithmName.FLOAT_CASTING
        rules.add_weight_only_config(".*", _ALL, 16, algorithm_key=casting)
    kept = [op for op in model.ops if op_name(model, op) in recipe.float_ops]
    if options.mode == "dynamic":  # The kernel takes integer weights only on its right.
        products = (op for op in model.ops if model.type_of(op) == "BATCH_MATMUL")
        kept += [op for op in products if model.is_constant(op.inputs[0])]
    if scopes := [get_op_scope(op, model.tensors) for op in kept]:
        rules.add_quantization_config(_pattern(scopes), _ALL, algorithm_key=_NO_QUANTIZE)
    return rules


def _pattern(scopes: Iterable[str]) -> str:
    return f"^(?:{'|'.join(map(re.escape, scopes))})$"


def _fills_blocks(model: Flatbuffer, op: Operator) -> bool:
    """Whether a layer suits 4 bits. A stem or a depthwise filter is too small and too touchy."""
    weighted = model.type_of(op) in ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
    return weighted and math.prod(model.tensors[op.inputs[1]].shape[1:]) % BLOCK == 0
