"""Decides, node by node, between a rule of ours and onnx-tf's handler."""

import copy
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import onnx
import tensorflow as tf
from tensorflow.python.framework.tensor_util import try_evaluate_constant

from gatecast_stages.errors import GatecastError, StageError, reason_of
from gatecast_stages.tensorflow.from_onnx import (
    arithmetic,
    axis_by_axis,
    channels_last,
    control_flow,
    fourier,
    indexing,
    newer_ops,
    quantized,
    recurrent,
    sampling,
    suppression,
    tuned,
    windows,
)
from gatecast_stages.tensorflow.from_onnx.call import Call, Layouts, Rule, Tensor, static
from gatecast_stages.tensorflow.from_onnx.onnx_tf_parts import OnnxNode, handlers_for
from gatecast_stages.tensorflow.from_onnx.prepare import known_shapes, nodes_in
from gatecast_stages.tensorflow.options import ConvertOptions

_RULE_SETS = (
    newer_ops, quantized, recurrent, windows,
    arithmetic, axis_by_axis, control_flow, fourier, indexing, sampling, suppression,
)  # fmt: skip
"""Where several have a rule for one op, the first that gives a result counts."""


class Translator:
    def __init__(self, model: onnx.ModelProto, options: ConvertOptions) -> None:
        self._opsets = {entry.domain: entry.version for entry in model.opset_import}
        self._handlers = handlers_for(self._opsets)
        self._options = options
        self._shapes = known_shapes(model.graph)
        self._layouts = Layouts(remember=options.channels_last)
        self._dequantized: dict[Any, tuple[Tensor, float, int]] = {}
        self._rules: dict[str, list[Rule]] = {"Conv": [self._convolution]}
        for module in (tuned, *_RULE_SETS) if options.tuned else _RULE_SETS:
            for op, rule in module.RULES.items():
                self._rules.setdefault(op, []).append(rule)
        if not options.inline:
            # onnx-tf's Flatten reads the shape at run time, which is what older TensorFlow chases
            # through function calls. Ours belongs to that repair, and is off when it is.
            del self._rules["Flatten"]
        unknown = {
            node.op_type
            for node in nodes_in(model.graph)
            if node.op_type not in self._handlers.get(node.domain, {})
            and (node.domain or node.op_type not in self._rules)
        }
        if unknown:
            raise StageError(
                f"onnx-tf cannot convert {', '.join(sorted(unknown))}. "
                "Replace it, or start from the model's source"
            )

    def run(self, graph: onnx.GraphProto, tensors: MutableMapping[str, Tensor]) -> list[Tensor]:
        """Translate a graph whose inputs and weights are in `tensors`, and give its outputs."""
        for node in map(OnnxNode, graph.node):
            tensors.update(zip(node.outputs, self._node(node, tensors), strict=False))
        return [tensors[output.name] for output in graph.output]

    def _body(self, outer: Any, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        own = {w.name: tf.constant(onnx.numpy_helper.to_array(w)) for w in graph.initializer}
        # A constant from outside would reach the body as an argument, and be a constant no more.
        for name in {name for node in graph.node for name in node.input} - own.keys():
            if _is_constant(outer.get(name)):
                own[name] = tf.constant(static(outer[name]))
        own.update(zip((value.name for value in graph.input), inputs, strict=False))
        return self.run(graph, ChainMap(own, outer))

    def _node(self, node: Any, tensors: Any) -> list[Tensor]:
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
            partial(self._body, tensors),
        )
        translate = partial(self._in_best_layout, node, tensors)
        try:
            with tf.name_scope(node.name):
                outputs = quantized.padded_codes(call, translate) or translate(call)
        except GatecastError:
            raise
        except Exception as error:
            print(repr(error))
            raise StageError(
                f'onnx-tf cannot convert {node.op_type} "{node.outputs[0]}" ({reason_of(error)}). '
                "Replace it, or start from the model's source"
            ) from None
        fixed = node.op_type == "Size" or all(x is None or _is_constant(x) for x in inputs)
        if fixed and not node.op_type.endswith("uantizeLinear"):
            outputs = list(map(_folded, outputs))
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
        for rule in () if node.domain else self._rules.get(call.op, ()):
            if (result := rule(call)) is not None:
                return result if isinstance(result, list) else [result]
        handler = self._handlers[node.domain][call.op]
        # Most versions of an op only add types, so the newest one that onnx-tf knows will do.
        handler.SINCE_VERSION = max(v for v in handler.get_versions() if v <= call.opset)
        node = copy.copy(node)
        node.attrs = _known_attributes(call, handler)
        given = dict(zip(node.inputs, call.inputs, strict=False))
        given.pop("", None)
        return list(handler.handle(node, tensor_dict=ChainMap(given, tensors), strict=True))

    def _convolution(self, call: Call) -> Tensor:
        if call.rank == 5 and not self._options.tuned:
            return axis_by_axis.volume_convolution(call)
        grouped = call.get("group", 1) > 1
        already_native = not grouped or (call.rank == 4 and call.inputs[1].shape[1] == 1)
        wanted = self._options.channels_last if already_native else self._options.native_groups
        refused = call.get("auto_pad") == "SAME_LOWER"
        if not (wanted or refused):
            return None
        if self._options.tuned and (result := tuned.convolution(call)) is not None:
            return result
        return windows.convolution(call)


def _is_constant(x: Tensor) -> bool:
    return isinstance(x, tf.Tensor) and x.op.type == "Const"


def _folded(x: Tensor) -> Tensor:
    """Compute what depends only on constants, such as a branch's condition on a fixed size."""
    if not isinstance(x, tf.Tensor) or _is_constant(x):
        return x
    value = try_evaluate_constant(x)
    return x if value is None else tf.constant(value, x.dtype)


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
