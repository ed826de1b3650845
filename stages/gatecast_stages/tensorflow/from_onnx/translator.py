"""Decides, node by node, between a rule of ours and onnx-tf's handler."""

import copy
from collections import ChainMap
from contextlib import suppress
from functools import partial
from typing import Any

import onnx
import tensorflow as tf
from onnx_tf.backend import TensorflowBackend

from gatecast_stages.errors import GatecastError, StageError
from gatecast_stages.tensorflow.from_onnx import (
    channels_last,
    newer_ops,
    quantized,
    recurrent,
    tuned,
    windows,
)
from gatecast_stages.tensorflow.from_onnx.call import Call, Layouts, Rule, Tensor
from gatecast_stages.tensorflow.from_onnx.prepare import known_shapes, nodes_in
from gatecast_stages.tensorflow.options import ConvertOptions


class Translator:
    def __init__(self, model: onnx.ModelProto, options: ConvertOptions) -> None:
        self.handlers = TensorflowBackend._get_handlers(model.opset_import)
        for op in recurrent.RULES:  # Or onnx-tf would make their variables.
            del self.handlers[""][op]
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._options = options
        self._shapes = known_shapes(model.graph)
        self._layouts = Layouts(remember=options.channels_last)
        self._dequantized: dict[Any, tuple[Tensor, float, int]] = {}
        self._rules: dict[str, Rule] = {"Conv": self._convolution}
        for module in (newer_ops, quantized, recurrent, windows):
            self._rules |= module.RULES
        if options.tuned:
            self._rules |= tuned.RULES
        if not options.inline:
            # onnx-tf's Flatten reads the shape at run time, which is what older TensorFlow chases
            # through function calls. Ours belongs to that repair, and is off when it is.
            del self._rules["Flatten"]
        unknown = {
            node.op_type
            for node in nodes_in(model.graph)
            if node.op_type not in self.handlers.get(node.domain, {})
            and (node.domain or node.op_type not in self._rules)
        }
        if unknown:
            raise StageError(
                f"onnx-tf cannot convert {', '.join(sorted(unknown))}. "
                "Replace it, or start from the model's source"
            )

    def __call__(self, node: Any, tensors: dict[str, Tensor], *_: Any, **__: Any) -> Any:
        """In place of `TensorflowBackend._onnx_node_to_tensorflow_op`."""
        inputs = [tensors[name] if name else None for name in node.inputs]
        opset = self._opsets[node.domain]
        call = Call(
            node.op_type,
            opset,
            inputs,
            node.attrs,
            len(node.outputs),
            self._layouts,
            self._dequantized,
        )
        translate = partial(self._in_best_layout, node, tensors)
        try:
            with tf.name_scope(node.name):
                outputs = quantized.padded_codes(call, translate) or translate(call)
        except GatecastError:
            raise
        except Exception as error:
            print(repr(error))
            reason = " ".join(str(error).split())[:200]
            raise StageError(
                f'onnx-tf cannot convert {node.op_type} "{node.outputs[0]}": {reason}'
            ) from None
        for name, output in zip(node.outputs, outputs, strict=False):
            if name in self._shapes and isinstance(output, tf.Tensor):
                with suppress(ValueError):  # A file's shapes can be stale.
                    output.set_shape(self._shapes[name])
        return outputs

    def _in_best_layout(self, node: Any, tensors: dict[str, Tensor], call: Call) -> list[Tensor]:
        translate = partial(self._translate, node, tensors)
        carrying = self._options.channels_last and not node.domain
        return (carrying and channels_last.carried(call, translate)) or translate(call)

    def _translate(self, node: Any, tensors: dict[str, Tensor], call: Call) -> list[Tensor]:
        rule = None if node.domain else self._rules.get(call.op)
        if rule and (result := rule(call)) is not None:
            return result if isinstance(result, list) else [result]
        handler = self.handlers[node.domain][call.op]
        # Most versions of an op only add types, so the newest one that onnx-tf knows will do.
        handler.SINCE_VERSION = max(v for v in handler.get_versions() if v <= call.opset)
        node = copy.copy(node)
        node.attrs = _known_attributes(call, handler)
        given = dict(zip(node.inputs, call.inputs, strict=False))
        given.pop("", None)
        return list(handler.handle(node, tensor_dict=ChainMap(given, tensors), strict=True))

    def _convolution(self, call: Call) -> Tensor:
        grouped = call.get("group", 1) > 1
        already_native = not grouped or (call.rank == 4 and call.inputs[1].shape[1] == 1)
        wanted = self._options.channels_last if already_native else self._options.native_groups
        refused = call.get("auto_pad") == "SAME_LOWER"
        if not (wanted or refused):
            return None
        if self._options.tuned and (result := tuned.convolution(call)) is not None:
            return result
        return windows.convolution(call)


def _known_attributes(call: Call, handler: Any) -> dict[str, Any]:
    """Drop the attributes that came after the handler, as long as they make no difference."""
    if not onnx.defs.has(call.op, handler.SINCE_VERSION, handler.DOMAIN):
        return call.attributes
    old, new = (
        onnx.defs.get_schema(call.op, version, handler.DOMAIN)
        for version in (handler.SINCE_VERSION, call.opset)
    )
    for name in (call.attributes.keys() & new.attributes.keys()) - old.attributes.keys():
        default, value = new.attributes[name].default_value, call.attributes[name]
        usual = onnx.helper.get_attribute_value(default) if default.type else None
        if name == "dilations" and set(value) == {1}:
            continue
        if value != (usual.decode() if isinstance(usual, bytes) else usual):
            raise ValueError(f"{name}={value} is newer than onnx-tf")
    added = new.attributes.keys() - old.attributes.keys()
    return {name: value for name, value in call.attributes.items() if name not in added}
