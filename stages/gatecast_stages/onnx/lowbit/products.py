"""Multiplies float32 matrices in ONNX Runtime, which most of the quantizer's time goes to.

On a CPU that OpenBLAS does not know, numpy was measured at half the speed.
"""

from functools import cache
from typing import Any

import onnx
import onnxruntime as ort
from onnx import helper

from gatecast_stages.meters import CORES
from gatecast_stages.runner import Array


def product(left: Array, right: Array) -> Array:
    """Gives `left @ right`. A transposed view is not copied."""
    turned = [not a.flags.c_contiguous and a.flags.f_contiguous for a in (left, right)]
    given = (a.T if turn else a for a, turn in zip((left, right), turned, strict=True))
    return _gemm(*turned).run(None, dict(zip("ab", given, strict=True)))[0]  # type: ignore[no-any-return]


def session_of(model: onnx.ModelProto) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, CORES
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_cpu_mem_arena = False  # Any result that is kept would hold the whole arena.
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@cache
def _gemm(left_turned: bool, right_turned: bool) -> Any:
    a, b, c = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "abc")
    node = helper.make_node("Gemm", ["a", "b"], ["c"], transA=left_turned, transB=right_turned)
    graph, opsets = helper.make_graph([node], "product", [a, b], [c]), [helper.make_opsetid("", 13)]
    return session_of(helper.make_model(graph, opset_imports=opsets, ir_version=7))
