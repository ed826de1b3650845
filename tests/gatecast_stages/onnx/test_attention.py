"""The rewrites for attention models."""

import numpy as np
import onnx
import pytest
from onnx_ir.passes.common import RemoveUnusedNodesPass

from gatecast_stages.onnx.attention.fusing import fuse
from gatecast_stages.onnx.attention.integer import LONG
from gatecast_stages.onnx.attention.unread import drop
from gatecast_stages.onnx.model import read_for_editing, write
from tests.support.models import OnnxBuilder, infer
from tests.support.project import passed, stages

WIDTH = 32


def attention(path, masked=True, axis=-1, keys=(0, 2, 3, 1), length="length", tokens=()):
    """With `tokens`, the output is the sum of those alone."""
    net = OnnxBuilder("batch", length, WIDTH)
    x = net.input

    def heads(order):
        rows = net.op("MatMul", x, net.normal(WIDTH, WIDTH))
        return net.op("Transpose", net.op("Reshape", rows, [0, 0, 4, 8]), perm=order)

    query = net.op("Mul", heads([0, 2, 1, 3]), np.float32(3))
    scores = net.op("Div", net.op("MatMul", query, heads(list(keys))), np.float32(2))
    if masked:  # One value for each key, which the fused op does not broadcast by itself.
        scores = net.op(
            "Add", net.op("Unsqueeze", net.op("ReduceMax", x, [2], keepdims=0), [1, 2]), scores
        )
    mixed = net.op("MatMul", net.op("Softmax", scores, axis=axis), heads([0, 2, 1, 3]))
    merged = net.op("Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    summed = net.op("Add", net.op("MatMul", merged, net.normal(WIDTH, WIDTH)), x)
    result = net.op("LayerNormalization", summed, np.ones(WIDTH, np.float32))
    if tokens:
        read = (net.op("Gather", result, np.array(token), axis=1) for token in tokens)
        return net.save(path, net.op("Sum", *read), "batch", WIDTH)
    return net.save(path, result, "batch", length, WIDTH)


@pytest.mark.parametrize("masked", [True, False])
def test_fused_attention_gives_the_same_outputs(tmp_path, masked):
    model = read_for_editing(source := attention(tmp_path / "plain.onnx", masked))
    assert fuse(model) == 1
    RemoveUnusedNodesPass()(model)
    assert not {"Softmax", "Transpose"} & {node.op_type for node in model.graph}
    write(model, fused := tmp_path / "fused.onnx")
    for shape in ((1, 5), (3, 17)):
        x = np.random.default_rng(0).standard_normal((*shape, WIDTH)).astype(np.float32)
        np.testing.assert_allclose(infer(fused, x)[0], infer(source, x)[0], atol=1e-4)


@pytest.mark.parametrize("change", [{"axis": 2}, {"keys": (0, 2, 1, 3)}])
def test_what_only_looks_like_attention_is_left_alone(tmp_path, change):
    assert fuse(read_for_editing(attention(tmp_path / "odd.onnx", False, **change))) == 0


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("tokens", [(0,), (-1,), (2,), (0, -1)])
def test_unread_tokens_are_dropped_where_that_is_exact(tmp_path, fused, tokens):
    model = read_for_editing(source := attention(tmp_path / "plain.onnx", tokens=tokens))
    if fused:
        fuse(model)
        RemoveUnusedNodesPass()(model)
    assert bool(drop(model)) == (tokens in ((0,), (-1,)))
    write(model, narrow := tmp_path / "narrow.onnx")
    x = np.random.default_rng(0).standard_normal((3, 17, WIDTH)).astype(np.float32)
    np.testing.assert_allclose(infer(narrow, x)[0], infer(source, x)[0], atol=1e-4)


@pytest.mark.parametrize(("pinned", "left"), [("", 0), (", keep-attention-float", 1)])
def test_long_attention_computes_on_integers(project, pinned, left):
    source = attention(project.folder / "tiny.onnx", masked=False, length=2 * LONG + 1)
    gate = f"gate: {{latency: off, repairs: [fuse-attention{pinned}]}}"
    build = passed(project.run(f"model: tiny.onnx\ntargets: [onnx-dynamic]\n{gate}"))
    ops = [node.op_type for node in onnx.load(build.artifact).graph.node]
    assert (ops.count("MultiHeadAttention"), "MatMulIntegerToFloat" in ops) == (left, not left)
    x = np.random.default_rng(0).standard_normal((3, 2 * LONG + 1, WIDTH)).astype(np.float32)
    expected = infer(source, x)[0]
    assert np.linalg.norm(infer(build.artifact, x)[0] - expected) < 0.1 * np.linalg.norm(expected)


def test_dynamic_quantization_fuses_attention(project):
    attention(project.folder / "tiny.onnx")
    build = passed(project.run("model: tiny.onnx\ntargets: [onnx-dynamic]\ngate: {latency: off}"))
    assert stages(build)["quantize"].repairs == ("fuse-attention",)
    ops = [node.op_type for node in onnx.load(build.artifact).graph.node]
    assert (ops.count("MultiHeadAttention"), ops.count("MatMulInteger")) == (1, 4)


@pytest.mark.parametrize("op", ["LayerNormalization", "Mul"])
def test_smoothing_saves_a_model_with_one_large_channel(project, op):
    net = OnnxBuilder(1, 16, WIDTH)
    gains = np.array([300, *[1] * (WIDTH - 1)], np.float32)
    weights = net.normal(WIDTH, WIDTH) / gains[:, None]
    result = net.op("MatMul", net.op(op, net.input, gains), weights)
    net.save(project.folder / "tiny.onnx", result, 1, 16, WIDTH)
    build = passed(project.run("model: tiny.onnx\ntargets: [onnx-dynamic]\ngate: {latency: off}"))
    quantize = stages(build)["quantize"]
    assert (quantize.verdict, quantize.repairs) == ("repaired", ("smooth-activations",))
    assert quantize.fidelity["outputs"]["y"]["cosine"] > 0.999
