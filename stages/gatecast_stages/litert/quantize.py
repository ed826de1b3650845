"""Applies a recipe with ai-edge-quantizer, on our ranges."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import algorithm_manager, model_modifier, params_generator, recipe_manager
from ai_edge_quantizer.qtyping import TFLOperationName
from ai_edge_quantizer.transformation_performer import TransformationPerformer
from ai_edge_quantizer.utils.tfl_flatbuffer_utils import get_op_scope

from gatecast_stages.errors import InputError
from gatecast_stages.graph import Quantized, Recipe
from gatecast_stages.litert import shared_outputs
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.integer_io import set_integer_io
from gatecast_stages.litert.layers import make_room_for_bias
from gatecast_stages.litert.model import graph_of, op_name
from gatecast_stages.litert.steps import too_fine

BLOCK = 32

_WIDENINGS = 8
"""A wider range can leave the next op's too narrow, though by far less each time."""
_ALL = TFLOperationName.ALL_SUPPORTED
_NO_QUANTIZE = algorithm_manager.AlgorithmName.NO_QUANTIZE


def _shift_places(performer: Any, subgraph: int, first: int, added: int) -> None:
    """ai-edge-quantizer 0.10 copies the places of all ops twice here, once for each tensor."""
    if added:
        places = performer._original_op_id_map
        places[subgraph] = np.asarray(places[subgraph])
        places[subgraph][first:] += added


TransformationPerformer._update_op_id_map = _shift_places


def quantize(original: Flatbuffer, recipe: Recipe, destination: Path) -> Quantized:
    for _ in range(_WIDENINGS):
        quantized = _rounded(original, recipe)
        narrow = {name: by for name, by in too_fine(quantized).items() if name in recipe.ranges}
        if not narrow:
            break
        wider = {
            n: (recipe.ranges[n][0] * by, recipe.ranges[n][1] * by) for n, by in narrow.items()
        }
        recipe = replace(recipe, ranges={**recipe.ranges, **wider})
    interface = set_integer_io(quantized, original, recipe.options.io)
    _restore_names(quantized, original)
    quantized.prune()
    quantized.write(destination)
    graph = graph_of(quantized)
    floats = set(graph.activations)
    arithmetic = (op for op in graph.ops if op.kind not in ("quantize", "dequantize"))
    return Quantized(
        tuple(op for op in arithmetic if floats.intersection((*op.inputs, *op.outputs))), interface
    )


def _rounded(original: Flatbuffer, recipe: Recipe) -> Flatbuffer:
    model = original.copy()
    for op in model.ops if recipe.options.activations != "int16" else ():
        limits = recipe.ranges.get(model.name(op.inputs[0])) if op.inputs else None
        if limits and limits[0] < limits[1] and op_name(model, op) not in recipe.float_ops:
            make_room_for_bias(model, op, (limits[1] - limits[0]) / 255)
    ranges = {}
    for index in range(len(model.tensors)):
        if limits := recipe.ranges.get(model.name(index)):
            low, high = np.array(limits, np.float32).reshape(2, *(1,) * len(model.shape(index)))
            ranges[model.name(index)] = {"min": low, "max": high}
    shared = shared_outputs.set_apart(model) if recipe.options.mode == "static" else []
    # The `Quantizer` front end would pack and parse the model twice more, and load it once.
    generator = params_generator.ParamsGenerator(model.model)
    parameters = generator.generate_quantization_parameters(_rules(model, recipe), ranges, False)
    packed = model_modifier.ModelModifier(model.model).modify_model(parameters, None, False)
    root = flatbuffer_utils.read_model_from_bytearray(bytes(packed))
    quantized = Flatbuffer(root, original.attachments)
    shared_outputs.rejoin(quantized, shared)
    return quantized


def _rules(model: Flatbuffer, recipe: Recipe) -> recipe_manager.RecipeManager:
    options, rules = recipe.options, recipe_manager.RecipeManager()
    if options.mode == "static":
        rules.add_static_config(".*", _ALL, 16 if options.activations == "int16" else 8, 8)
        for boundary in (TFLOperationName.INPUT, TFLOperationName.OUTPUT):
            rules.add_quantization_config(".*", boundary, algorithm_key=_NO_QUANTIZE)
    elif options.mode == "dynamic":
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
    if scopes := _float_scopes(model, recipe):
        rules.add_quantization_config(_pattern(scopes), _ALL, algorithm_key=_NO_QUANTIZE)
    return rules


def _pattern(scopes: Iterable[str]) -> str:
    return f"^(?:{'|'.join(map(re.escape, scopes))})$"


def _fills_blocks(model: Flatbuffer, op: Operator) -> bool:
    """Whether a layer suits 4 bits. A stem or a depthwise filter is too small and too touchy."""
    weighted = model.type_of(op) in ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
    return weighted and math.prod(model.tensors[op.inputs[1]].shape[1:]) % BLOCK == 0


def _float_scopes(model: Flatbuffer, recipe: Recipe) -> list[str]:
    """The scopes that stay float. A loop's body cannot be static, as calibration misses it."""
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


def _restore_names(quantized: Flatbuffer, original: Flatbuffer) -> None:
    """Move an output's name and signature entry back from the quantizer's inner tensor."""
    for role in ("inputs", "outputs"):
        moved = dict(
            zip(getattr(original.subgraph, role), getattr(quantized.subgraph, role), strict=True)
        )
        for old, new in moved.items():
            name = original.tensors[old].name
            for tensor in quantized.tensors:
                if tensor.name == name:
                    tensor.name = name + b"_inner"
            quantized.tensors[new].name = name
            quantized.set_shape(new, original.shape(old))
        if original.signature:
            entries = (getattr(model.signature, role) for model in (original, quantized))
            for before, after in zip(*entries, strict=True):
                after.tensorIndex = moved[before.tensorIndex]
