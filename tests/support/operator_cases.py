"""The operator tests that ship in the `onnx` package, as models with one float32 input."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.loader import load_model_tests


@dataclass(frozen=True)
class OperatorCase:
    name: str
    model: onnx.ModelProto
    """All inputs but the first are weights."""
    input: np.ndarray
    outputs: list[np.ndarray]

    @property
    def op(self):
        """The op under test, or None where the case is a graph of several."""
        ops = [node.op_type for node in self.model.graph.node if node.op_type != "Constant"]
        return ops[0] if len(ops) == 1 and "_expanded" not in self.name else None

    def save(self, path):
        onnx.save(self.model, path)
        return path

    def matches(self, found):
        """Whether these are the expected outputs, in type, shape and value."""
        return len(found) == len(self.outputs) and all(map(_same, found, self.outputs))


def operator_cases() -> Iterator[OperatorCase]:
    """Yields each case of tensors whose first input is float32, if ONNX Runtime passes it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        tests = load_model_tests(kind="node")
    for test in sorted(tests, key=lambda test: test.name):
        inputs, outputs = ([*map(_array, side)] for side in test.data_sets[0])
        if not inputs or any(x is None for x in (*inputs, *outputs)) or inputs[0].dtype != "f4":
            continue
        model = onnx.ModelProto()
        model.CopyFrom(test.model)
        for value, array in zip(model.graph.input[1:], inputs[1:], strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        del model.graph.input[1:]
        model.ir_version = max(model.ir_version, 4)  # Before it, each weight had to be an input.
        case = OperatorCase(test.name.removeprefix("test_"), model, inputs[0], outputs)
        if _passes_on_onnx_runtime(case):
            yield case


def _array(value):
    """Gives None for a sequence or a missing optional."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def _same(found, expected):
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=1e-3, atol=1e-5, equal_nan=True)


def _passes_on_onnx_runtime(case):
    ends = (*case.model.graph.input, *case.model.graph.output)
    if not all(value.type.HasField("tensor_type") for value in ends):
        return False
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = ort.InferenceSession(case.model.SerializeToString(), options)
        return case.matches(session.run(None, {case.model.graph.input[0].name: case.input}))
    except Exception:  # ONNX Runtime's errors share no other base.
        return False
