import shutil
import subprocess
import sys
import weakref

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.lowbit.blocks import nearest, stored_bytes
from gatecast_stages.onnx.lowbit.matrices import matrices_of
from gatecast_stages.onnx.lowbit.quantize import quantize_matrices
from gatecast_stages.onnx.lowbit.rounding import Inputs
from gatecast_stages.onnx.lowbit.sensitivity import errors_at_four_bits, shared_bits
from gatecast_stages.onnx.model import fix_names, read_for_editing, write
from tests.support.models import OnnxBuilder, Weights, infer
from tests.support.project import passed, stages
from tests.support.stages import quantized


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def ops(path):
    return [node.op_type for node in ir.load(path).graph.all_nodes()]


def alike(net, rows, width):
    """Inputs that vary together, with a few loud channels, as a transformer's do."""
    mixing = Weights(1).normal(width, width) * np.geomspace(1, 0.01, width)[:, None]
    loud = np.where(np.arange(width) % 32, 1, 20)
    return (net.normal(rows, width) @ mixing * loud).astype(np.float32)


def rounded_for(source, samples, bits=4):
    model = read_for_editing(source)
    quantize_matrices(model, dict.fromkeys(matrices_of(model), bits), ({"x": x} for x in samples))
    passes.RemoveUnusedNodesPass()(model)
    fix_names(model)
    write(model, path := source.with_name(f"for-{len(samples)}.onnx"))
    return path


@pytest.mark.parametrize("width", [32, 96, 192, 480])
@pytest.mark.parametrize(("weights", "bits"), [("int4", 4), ("int8", 8)])
def test_the_kernels_read_what_was_rounded_and_a_tied_table_is_stored_once(
    tmp_path, width, weights, bits
):
    """The widths give one block, an odd number of them, and at 8 bits a padded one."""
    net = OnnxBuilder(1, 3)
    table, places = net.normal(201, width), np.array([[0, 7, -1]], np.float32)
    rows = net.op("Gather", table, net.op("Cast", net.input, to=int(ir.DataType.INT64)))
    joined = net.op("Concat", rows, net.op("MatMul", rows, table.T.copy()), axis=-1)
    path = quantized(net.save(tmp_path / "net.onnx", joined), mode="weight-only", weights=weights)
    stored = nearest(table.T, bits).weights()
    assert error(stored, table.T) < {4: 0.08, 8: 0.008}[bits]
    assert 0 < path.stat().st_size - stored_bytes(table.T.shape, bits) < 2000
    for level in ort.GraphOptimizationLevel.__members__.values():
        options = ort.SessionOptions()
        options.graph_optimization_level = level
        (found,) = ort.InferenceSession(path, options).run(None, {"x": places})[0]
        np.testing.assert_allclose(found[:, :width], stored.T[[0, 7, -1]], rtol=1e-6)
        assert error(found[:, width:], found[:, :width] @ stored) < 0.01


@pytest.mark.parametrize("shape", [(64,), (0, 64), (1, 64), (2, 3, 5, 64)])
def test_a_layer_takes_inputs_of_any_rank(tmp_path, shape):
    net = OnnxBuilder(*(size or "rows" for size in shape))
    source = net.save(tmp_path / "net.onnx", net.op("MatMul", net.input, net.normal(64, 3)))
    x = net.normal(*shape)
    for path in (quantized(source, mode="weight-only"), rounded_for(source, [x], bits=8)):
        assert "MatMulNBits" in ops(path)
        np.testing.assert_allclose(infer(path, x)[0], infer(source, x)[0], atol=0.005)


@pytest.mark.parametrize("shape", [(), (0,), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_table_takes_places_of_any_rank(tmp_path, shape, dtype):
    net = OnnxBuilder(*(size or "rows" for size in shape))
    net.input.dtype = ir.DataType.from_numpy(np.dtype(dtype))
    source = net.save(tmp_path / "net.onnx", net.op("Gather", net.normal(9, 64), net.input))
    path, x = quantized(source, mode="weight-only"), np.full(shape, 3, dtype)
    assert "GatherBlockQuantized" in ops(path)
    np.testing.assert_allclose(infer(path, x)[0], infer(source, x)[0], atol=0.005, strict=True)


@pytest.mark.parametrize("bias", [(), (40,), (1, 40), (4, 1)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_keeps_its_bias_and_its_outputs_name(tmp_path, bias, transposed):
    net = OnnxBuilder(4, 64)
    weights = net.normal(*(64, 40)[:: -1 if transposed else 1])
    y = net.op("Gemm", net.input, weights, net.normal(*bias) + 1, transB=transposed)
    source, x = net.save(tmp_path / "net.onnx", y, 4, 40), net.normal(4, 64, fan_in=2)
    path = quantized(source, mode="weight-only")
    assert ops(path) == ["MatMulNBits", "Add"] and onnx.load(path).graph.output[0].name == "y"
    assert error(infer(path, x)[0], infer(source, x)[0]) < 0.01


def test_float_arithmetic_leaves_only_standard_ops(tmp_path):
    net = OnnxBuilder(4, 64)
    source = net.save(tmp_path / "net.onnx", net.op("MatMul", net.input, net.normal(64, 64)))
    path = quantized(source, mode="weight-only", float_arithmetic=True)
    assert set(ops(path)) == {"Cast", "Mul", "Reshape", "MatMul"}


def blocks(path, width=64, count=3):
    net = OnnxBuilder("rows", width)
    x = net.input
    for _ in range(count):
        normed = net.op("LayerNormalization", x, 1 + net.normal(width), net.normal(width))
        inner = net.op("Gemm", normed, net.normal(width, 2 * width), net.normal(2 * width))
        x = net.op("Add", x, net.op("MatMul", net.op("Relu", inner), net.normal(2 * width, width)))
    return net, net.save(path, x, "rows", width)


@pytest.mark.parametrize(("rows", "most"), [(32, 0.9), (1, 1.001)])
def test_little_data_does_no_harm_on_other_data(tmp_path, rows, most):
    net, source = blocks(tmp_path / "net.onnx")
    unseen = alike(net, 200, 64)
    paths = (rounded_for(source, samples) for samples in ([alike(net, rows, 64)], []))
    fitted, plain = (error(infer(path, unseen)[0], infer(source, unseen)[0]) for path in paths)
    assert fitted < most * plain


def test_the_stage_rounds_int4_for_real_samples_and_never_for_generated_ones(tmp_path):
    net, source = blocks(tmp_path / "net.onnx")
    np.save(samples := tmp_path / "samples.npy", alike(net, 4000, 64).reshape(40, 100, 64))
    unseen, options = alike(net, 200, 64), {"mode": "weight-only", "weights": "int4"}
    fitted, plain = (
        infer(quantized(source, data, **options), unseen)[0] for data in (samples, None)
    )
    np.testing.assert_array_equal(plain, infer(rounded_for(source, []), unseen)[0])
    assert error(fitted, exact := infer(source, unseen)[0]) < 0.55 * error(plain, exact)


def test_a_model_that_rounded_inputs_ruin_is_repaired_with_float_arithmetic(project):
    """One input is huge and unused, which leaves the others of its block no levels."""
    net = OnnxBuilder(1, 64)
    weights, samples = net.normal(64, 64), net.normal(32, 64, fan_in=2)
    weights[0], samples[:, 0] = 0, 1e4
    net.save(project.folder / "net.onnx", net.op("MatMul", net.input, weights), 1, 64)
    np.save(project.folder / "samples.npy", samples)
    config = "{model: net.onnx, data: {calibration: samples.npy}, targets: [onnx-weight-only]}"
    build = passed(project.run(config, "gate.latency=off"))
    assert list(stages(build)["quantize"].repairs) == ["keep-arithmetic-float"]
    assert "MatMulNBits" not in ops(build.artifact)


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e30])
def test_data_that_says_nothing_gives_the_nearest_weights(tmp_path, value):
    net = OnnxBuilder("rows", 64)
    source = net.save(tmp_path / "net.onnx", net.op("MatMul", net.input, net.normal(64, 8)))
    path = rounded_for(source, [np.full((40, 64), value, np.float32)])
    assert path.read_bytes() == rounded_for(source, []).read_bytes()


def test_a_layer_takes_out_part_of_the_errors_before_it():
    net = Weights(0)
    exact, weights = net.normal(4000, 32), net.normal(32, 16)
    seen = exact + exact @ net.normal(32, 32, fan_in=2000)
    corrected = weights + Inputs(seen).correction((exact - seen) @ weights)
    assert error(seen @ corrected, exact @ weights) < 0.7 * error(seen @ weights, exact @ weights)


def test_samples_pass_through_sequences_branches_and_shared_weights(tmp_path):
    net = OnnxBuilder(8, 64)
    shared = net.constant(net.normal(64, 64))
    first = net.op("MatMul", net.input, shared)
    listed = net.op("SequenceConstruct", first, net.input)
    second = net.op("MatMul", net.op("Tanh", first), shared)

    def branch(name):
        node = ir.node("MatMul", [second, net.constant(net.normal(64, 64))], name=name)
        node.outputs[0].dtype = ir.DataType.FLOAT
        return ir.Graph([], node.outputs, nodes=[node], name=name)

    condition = net.op("Greater", net.op("ReduceMax", second, keepdims=0), np.float32(0))
    chosen = net.op("If", condition, then_branch=branch("one"), else_branch=branch("other"))
    total = net.op("Add", chosen, net.op("SequenceAt", listed, np.int64(0)))
    y = net.op("MatMul", total, net.normal(64, 8))
    fix_names(ir.Model(net.graph, ir_version=10))
    source, x = net.save(tmp_path / "net.onnx", y), net.normal(8, 64)
    path = rounded_for(source, [net.normal(8, 64) for _ in range(16)])
    assert ops(path).count("MatMulNBits") == 5
    assert error(infer(path, x)[0], infer(source, x)[0]) < 0.2


def test_the_layer_that_matters_most_gets_the_bits(tmp_path):
    net = OnnxBuilder("rows", 128)
    gains = np.float32([0.1, 0.1, 3, 0.1])
    parts = [net.op("Mul", net.op("MatMul", net.input, net.normal(128, 64)), g) for g in gains]
    model = read_for_editing(net.save(tmp_path / "net.onnx", net.op("Sum", *parts)))
    matrices, (feed, probe) = matrices_of(model), ({"x": net.normal(300, 128)} for _ in range(2))

    outputs = []

    def distance(exact):
        def of(other):
            assert not any(earlier() is not None for earlier in outputs), (
                "outputs pile up in memory"
            )
            outputs.append(weakref.ref(other))
            return float(np.square(other - exact).mean())

        return of

    errors = errors_at_four_bits(model, matrices, [feed], probe, distance, lambda *_: None)
    assert errors[matrices[2]] / errors[matrices[0]] == pytest.approx(900, rel=0.2)
    for growth, expected in {0: [4] * 4, 0.2: [4, 4, 8, 4], 1: [8] * 4}.items():
        assert list(shared_bits(errors, growth).values()) == expected


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs Debian's qemu-user")
def test_the_kernels_are_right_on_a_cpu_without_vnni(tmp_path):
    """Weights and inputs near their peaks would overflow the 16-bit sums of AVX2."""
    net = OnnxBuilder("rows", 384)
    x = net.input
    for before, after in ((384, 192), (192, 96), (96, 32)):  # One for each size of block.
        x = net.op("MatMul", x, (1 + net.normal(before, after, fan_in=2000)) / before)
    source = net.save(tmp_path / "net.onnx", x)
    paths = [quantized(source, mode="weight-only", weights=bits) for bits in ("int8", "int4")]
    script = (
        "import sys, numpy, onnxruntime\n"
        "for session in map(onnxruntime.InferenceSession, sys.argv[1:]):\n"
        "    for rows in (1, 9):\n"
        "        print(session.run(None, {'x': numpy.ones((rows, 384), 'f')})[0].mean())"
    )
    haswell = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script]
    means = np.array(subprocess.check_output([*haswell, *paths], text=True).split(), float)
    np.testing.assert_allclose(means, [1] * 4, rtol=0.03)
