"""Imports what gatecast uses of onnx-tf, without tensorflow-addons, which Arm Linux lacks.

onnx-tf names that package for Hardmax alone, for which `indexing` has a rule.
"""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace

_addons = sys.modules["tensorflow_addons"] = ModuleType("tensorflow_addons")
vars(_addons)["seq2seq"] = SimpleNamespace(hardmax=None)

handlers_for = import_module("onnx_tf.common.handler_helper").get_all_backend_handlers
OnnxNode = import_module("onnx_tf.pb_wrapper").OnnxNode
