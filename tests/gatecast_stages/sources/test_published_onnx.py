"""ONNX files as their makers publish them."""

import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gatecast_stages.errors import InputError
from tests.support.models import infer
from tests.support.stages import described, loaded, quantized, staged

X = np.random.default_rng(0).standard_normal((3, 16)).astype(np.float32)
W = np.random.default_rng(1).standard_normal((16, 16)).astype(np.float32)


def parsed(folder, graph, header='ir_version: 10, opset_import: ["": 20]', **weights):
    model = onnx.parser.parse_model(f"<{header}> g {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("opset", [6, 8])
@pytest.mark.parametrize("mode", ["static", "dynamic", "weight-only"])
def test_ir_version_3_is_optimized_and_quantized(tmp_path, opset, mode):
    graph = "(float[3,16] x, float[16,16] w) => (float[3,16] y) {m = MatMul(x, w) y = Relu(m)}"
    path, _ = loaded(parsed(tmp_path, graph, f'ir_version: 3, opset_import: ["": {opset}]', w=W))
    np.save(tmp_path / "x.npy", X[None])
    result = quantized(staged(path, "optimize")[0], tmp_path / "x.npy", mode=mode)
    assert described(result).quantized
    np.testing.assert_allclose(infer(result, X)[0], np.maximum(X @ W, 0), atol=0.3)


def test_the_newest_opset_runs(tmp_path):
    header = f'ir_version: {onnx.IR_VERSION}, opset_import: ["": {onnx.defs.onnx_opset_version()}]'
    graph = "(float[3,16] x) => (float[3,16] y) {e = GeGLU(x, x) y = Gemm(e, w)}"
    path, _ = loaded(parsed(tmp_path, graph, header, w=W))
    gelu = X * (1 + np.vectorize(math.erf)(X / math.sqrt(2))) / 2
    np.testing.assert_allclose(infer(path, X)[0], (gelu * X) @ W, atol=1e-4)


@pytest.mark.parametrize(
    ("dims", "shape"),
    [
        ((-1, 3, -1, -1), ("batch", 3, "dim2", "dim3")),
        (("?", 3, "?", "?"), ("batch", 3, "dim2", "dim3")),
        (("None", 3, "-1", "-1"), ("batch", 3, "dim2", "dim3")),
        (("n", 3, "n", "n"), ("n", 3, "dim2", "dim3")),
        (("n", 3, "side", "side"), ("n", 3, "side", "dim3")),
    ],
)
def test_axes_with_one_name_may_differ_in_size(tmp_path, dims, shape):
    body = "{t = Transpose<perm = [0, 1, 3, 2]>(x) s = Shape(x) y = Reshape(t, s)}"
    model = onnx.load(path := parsed(tmp_path, f"(float[1] x) => (float[1] y) {body}"))
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, dims))
    onnx.save(model, path)
    path, _ = staged(loaded(path)[0], "optimize")
    assert described(path).signature.inputs[0].shape == shape
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(infer(path, x)[0], x.swapaxes(2, 3).reshape(x.shape))


def test_a_state_has_the_batch_and_a_mask_keeps_its_lengths(tmp_path):
    inputs = "float[?,n] x, float[2,?,8] state, float[?,n,n] mask"
    path, _ = loaded(parsed(tmp_path, f"({inputs}) => (float[?,n] y) {{y = Relu(x)}}"))
    shapes = [spec.shape for spec in described(path).signature.inputs]
    assert shapes == [("batch", "n"), (2, "batch", 8), ("batch", "n", "n")]


@pytest.mark.parametrize(("dims", "batch"), [("?,?", "dim1"), ("time,n", "n"), ("n,n", "dim1")])
def test_a_state_has_the_batch_of_a_sequence_with_time_first(tmp_path, dims, batch):
    graph = f"""(float[{dims},1] x, float[1,?,1] h) => (float[?,1,?,1] y)
        <float[1,1,1] w = {{0.5}}> {{y = RNN<hidden_size = 1>(x, w, w, "", "", h)}}"""
    x, h = described(loaded(parsed(tmp_path, graph))[0]).signature.inputs
    assert x.shape[0] != x.shape[1] == h.shape[1] == batch


@pytest.mark.parametrize("text", [False, True])
def test_a_scikit_learn_classifier_gives_tensors(tmp_path, text):
    kind, labels = ("string", '_strings = ["no", "yes"]') if text else ("int64", "_ints = [0, 1]")
    graph = f"""(float[n,2] x) => ({kind}[n] label, seq(map({kind}, float)) chances) {{
        own, scores = ai.onnx.ml.LinearClassifier<
            classlabels{labels}, coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0]>(x)
        label = Identity(own)
        chances = ai.onnx.ml.ZipMap<classlabels{labels.replace("ints", "int64s")}>(scores)
    }}"""
    header = 'ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 1]'
    path, product = loaded(parsed(tmp_path, graph, header))
    assert f"in the order {'no, yes' if text else '0, 1'}" in product.warnings[-1]
    label, chances = infer(staged(path, "optimize")[0], x := X[:, :2].copy())
    np.testing.assert_array_equal(label, x.argmax(axis=1))
    np.testing.assert_allclose(chances, x)


def test_labels_that_are_looked_up_become_indices(tmp_path):
    graph = """(float[n,2] x) => (string[n] label) <string[2] classes = {"no", "yes"}> {
        best = ArgMax<axis = 1>(x)
        found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
        flat = Constant<value_ints = [-1]>()
        label = Reshape(found, flat)
    }"""
    header = 'ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 1]'
    path, product = loaded(parsed(tmp_path, graph, header))
    assert product.warnings[0].endswith("an index into no, yes")
    np.testing.assert_array_equal(infer(path, x := X[:, :2].copy())[0], x.argmax(axis=1))


def test_a_map_that_cannot_go_is_not_called_damage(tmp_path):
    graph = "(map(int64, float) x) => (float[1,1] y) {y = ai.onnx.ml.DictVectorizer(x)}"
    with pytest.raises(InputError, match='"x" is a sequence or a map'):
        loaded(parsed(tmp_path, graph))
