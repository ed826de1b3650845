"""Layers inside If, Loop and Scan."""

import numpy as np
import onnx
import pytest

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.models import infer
from tests.support.project import passed, stages
from tests.support.stages import described, loaded, quantized, staged

RANDOM = np.random.default_rng(0)
SAMPLES = RANDOM.standard_normal((40, 4, 32)).astype(np.float32)
X = SAMPLES[0]
RATES = np.array(16), np.array(8)
MODES = ("static", "dynamic", "weight-only", "float16")

_BRANCH = "{0} () => (float[n,32] r) {{ WEIGHT m = MatMul(x, w) r = Tanh(m) }}"
_EITHER = f"y = If<then_branch = {_BRANCH.format('a')}, else_branch = {_BRANCH.format('b')}>(c)"
_CELL = "WEIGHT m = MatMul(h, w) next = Tanh(m)"
GRAPHS = {
    "setting": f"k = Constant<value_int = 16>() c = Equal(rate, k) {_EITHER}",
    "data": "s = ReduceSum<keepdims = 0>(x) k = Constant<value_float = 0.0>() "
    f"c = Greater(s, k) {_EITHER}",
    "loop": "k = Constant<value_int = 2>() "
    "y = Loop<body = b (int64 i, bool on, float[n,32] h) => (bool go, float[n,32] next) "
    f'{{ go = Identity(on) {_CELL} }}>(k, "", x)',
    "unread": "k = Constant<value_int = 2>() "
    "y, z = Loop<body = b (int64 i, bool on, float[n,32] h, float[n,32] unread) "
    "=> (bool go, float[n,32] next, float[n,32] again) "
    f'{{ go = Identity(on) {_CELL} again = Neg(next) }}>(k, "", x, x)',
    "scan": "y = Scan<num_scan_inputs = 1, scan_output_axes = [0], body = "
    f"b (float[32] h) => (float[32] next) {{ {_CELL} }}>(x)",
}


def model_of(folder, kind, samples=SAMPLES):
    """Each body has weights of its own, under the same name."""
    text = GRAPHS[kind]
    while "WEIGHT" in text:
        numbers = ", ".join(f"{n:.4f}" for n in RANDOM.standard_normal(1024) / 6)
        text = text.replace("WEIGHT", f"w = Constant<value = float[32,32] {{{numbers}}}>()", 1)
    header = '<ir_version: 8, opset_import: ["": 16]>'
    ends = "(float[n,32] x, int64 rate) => (float[n,32] y)"
    onnx.save(onnx.parser.parse_model(f"{header} g {ends} {{ {text} }}"), folder / "m.onnx")
    np.savez(folder / "s.npz", x=samples, rate=np.full(len(samples), 16))
    return folder / "m.onnx", folder / "s.npz"


def float_share(path):
    weights = described(path).weights
    return sum(w.values for w in weights if w.dtype == "float32") / sum(w.values for w in weights)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["data", "loop", "unread", "scan"])
def test_inner_layers_are_quantized(tmp_path, kind, mode):
    path, samples = model_of(tmp_path, kind)
    result = quantized(staged(path, "optimize")[0], samples, mode=mode)
    assert float_share(result) == 0
    assert result.stat().st_size < 0.8 * path.stat().st_size
    for x in (X, -X):
        np.testing.assert_allclose(infer(result, x, RATES[0]), infer(path, x, RATES[0]), atol=0.1)


def test_an_inner_layer_can_be_excluded(tmp_path):
    assert float_share(quantized(*model_of(tmp_path, "loop"), exclude=["MatMul"])) == 1


@pytest.mark.parametrize("opened", [False, True])
def test_a_branch_that_no_sample_takes_stays_as_it_was(tmp_path, opened):
    path, samples = model_of(tmp_path, "setting")
    source = staged(path, "open-branches", samples)[0] if opened else path
    assert ("MatMul" in described(source).ops) == opened
    result = quantized(source, samples)
    assert float_share(result) == 0.5
    assert set(described(result).ops) == {"Equal", "If"}
    np.testing.assert_allclose(infer(result, X, RATES[0]), infer(path, X, RATES[0]), atol=0.1)
    np.testing.assert_array_equal(infer(result, X, RATES[1]), infer(path, X, RATES[1]))


@pytest.mark.parametrize("rate", RATES)
def test_the_branch_on_a_fixed_input_folds_away(tmp_path, rate):
    path, _ = model_of(tmp_path, "setting")
    fixed, _ = loaded(path, inputs={"rate": {"value": rate.item()}})
    assert "If" not in described(fixed).ops
    np.testing.assert_allclose(infer(fixed, X), infer(path, X, rate), atol=1e-6)


def test_a_folded_model_refuses_another_setting(tmp_path):
    path, samples = model_of(tmp_path, "setting")
    folded, product = staged(path, "fold-branches", samples)
    assert "If" not in described(folded).ops
    assert described(folded).signature == described(path).signature
    assert "rate = 16" in product.warnings[0]
    np.testing.assert_allclose(infer(folded, X, RATES[0]), infer(path, X, RATES[0]), atol=1e-6)
    with pytest.raises(Exception, match="a branch that the build left out"):
        OnnxRunner(folded, RuntimeSettings()).run([X, RATES[1]])


def test_optimize_keeps_a_comparison_of_a_free_size(tmp_path):
    ops = """s = Shape(x) zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
        n = Gather(s, zero) single = Equal(n, one) flag = Squeeze(single)
        f = Cast<to = 1>(flag) y = Add(x, f)"""
    text = f'<ir_version: 8, opset_import: ["": 16]> g (float[n,32] x) => (float[n,32] y) {{{ops}}}'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    optimized, _ = staged(path, "optimize")
    np.testing.assert_array_equal(infer(optimized, X[:1])[0], X[:1] + 1)
    np.testing.assert_array_equal(infer(optimized, X)[0], X)


def test_no_branch_is_folded_on_the_data_or_without_samples(tmp_path):
    path, samples = model_of(tmp_path, "data", np.abs(SAMPLES))
    assert staged(path, "fold-branches", samples)[1].unchanged
    assert staged(model_of(tmp_path, "setting")[0], "fold-branches")[1].unchanged


@pytest.mark.long
def test_a_model_with_a_branch_reaches_both_int8_targets(project):
    path, _ = model_of(project.folder, "setting")
    config = "model: m.onnx\ndata: {calibration: s.npz}\ngate: {latency: off}\n"
    result = project.run(config + "targets: [onnx-int8, litert-int8]")
    assert "open-branches" in stages(passed(result))
    kept, folded = (build.artifact for build in result.builds)
    np.testing.assert_array_equal(infer(kept, X, RATES[1]), infer(path, X, RATES[1]))
    np.testing.assert_allclose(infer(folded, X, RATES[0]), infer(path, X, RATES[0]), atol=0.1)
    with pytest.raises(RuntimeError, match="index out of bounds"):
        infer(folded, X, RATES[1])


@pytest.mark.parametrize("moved", ["Transpose(a)", "Unsqueeze(a, zero)", "Reshape(a, flat)"])
def test_a_branch_may_read_what_a_float_op_has_moved_after_an_integer_one(tmp_path, moved):
    """ONNX Runtime aborts where it carries a rounding forward into a branch."""
    numbers = ", ".join(f"{n:.4f}" for n in RANDOM.standard_normal(1024) / 6)
    branch = "{0} () => (float r) {{ r = {1}<keepdims = 0>(t) }}"
    text = f"""<ir_version: 8, opset_import: ["": 16]> g (float[4,32] x) => (float y) {{
        w = Constant<value = float[32,32] {{{numbers}}}>() k = Constant<value_float = 0.0>()
        zero = Constant<value_ints = [0]>() flat = Constant<value_ints = [-1]>()
        m = MatMul(x, w) a = Add(m, x) t = {moved}
        s = ReduceSum<keepdims = 0>(x) c = Greater(s, k)
        y = If<then_branch = {branch.format("a", "ReduceMean")},
               else_branch = {branch.format("b", "ReduceL2")}>(c) }}"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    np.savez(samples := tmp_path / "s.npz", x=SAMPLES)
    result = quantized(path, samples, mode="static", exclude=[moved.partition("(")[0]])
    for x in (X, -X):
        np.testing.assert_allclose(infer(result, x), infer(path, x), rtol=0.05, atol=0.02)
