"""Every exact rewrite gives equal outputs on random graphs, and removes what it is for.

A graph is a list of blocks. Each reads one or two earlier tensors, and may be an output too. So
tensors have several readers, branches are dead, and layers share their weights.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.catalog import declared, format_named, resolve
from gatecast_stages.inference.encoding import encode
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.stage import Job, Stage
from tests.support.models import LiteRtBuilder, OnnxBuilder, infer

HEIGHT, BREADTH = 5, 6
PICTURES = ImageSteps(mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3))


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def mean(net, x, axes, **attributes):
    if net.graph.opset_imports[""] < 18:
        return net.op("ReduceMean", x, axes=axes, **attributes)
    return net.op("ReduceMean", x, ints(*axes), **attributes)


def flat_gate(net, x):
    pooled = net.op("Sigmoid", mean(net, x, [2, 3], keepdims=0))
    return net.op("Mul", x, net.op("Unsqueeze", pooled, ints(2, 3)))


def batch_norm(net, x):
    parts = [net.normal(net.width, fan_in=4) for _ in range(4)]
    return net.op("BatchNormalization", x, *parts[:3], np.abs(parts[3]) + 0.5)


def onnx_turns(net, x):
    x = net.op("Relu", net.op("Transpose", x, perm=[0, 2, 3, 1]))
    return net.op("Transpose", net.op("Transpose", x, perm=[0, 2, 1, 3]), perm=[0, 3, 2, 1])


def padded_conv(net, x, value):
    padded = net.op("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1), np.float32(value))
    return net.op("Conv", padded, net.shared(net.width, net.width, 3, 3))


def branch(net, x):
    def body(kind):
        result = ir.val(f"{kind}_{len(net.graph)}", ir.DataType.FLOAT)
        return ir.Graph([], [result], nodes=[ir.node(kind, [x], outputs=[result])], name=kind)

    chosen = net.op("Greater", net.op("ReduceMax", net.input, keepdims=0), np.float32(0))
    return net.op("If", chosen, then_branch=body("HardSwish"), else_branch=body("Neg"))


def flattened_and_back(net, x):
    rows = net.op("Reshape", x, ints(0, -1))
    return net.op("Reshape", net.op("Tanh", rows), net.op("Shape", x))


ONNX_BLOCKS = {
    "conv": lambda net, x, _: net.conv(x, net.width, net.width),
    "shared": lambda net, x, _: net.op("Conv", x, net.shared(net.width, net.width, 1, 1)),
    "depthwise": lambda net, x, _: net.conv(x, net.width, net.width, groups=net.width),
    "shared depthwise": lambda net, x, _: net.op(
        "Conv", x, net.shared(net.width, 1, 1, 1), group=net.width
    ),
    "batch norm": lambda net, x, _: batch_norm(net, x),
    "scale": lambda net, x, _: net.op("Mul", x, net.shared(1, net.width, 1, 1)),
    "shift": lambda net, x, _: net.op("Add", net.shared(net.width, 1, 1), x),
    "shift by column": lambda net, x, _: net.op("Add", x, net.shared(BREADTH)),
    "zero padding": lambda net, x, _: padded_conv(net, x, 0),
    "other padding": lambda net, x, _: padded_conv(net, x, 0.5),
    "identity": lambda net, x, _: net.op("Identity", x),
    "hard-swish": lambda net, x, _: net.op("HardSwish", x),
    "elu": lambda net, x, _: net.op("Elu", x),
    "shallow elu": lambda net, x, _: net.op("Elu", x, alpha=0.4),
    "steep elu": lambda net, x, _: net.op("Elu", x, alpha=2.0),
    "clip": lambda net, x, _: net.op("Clip", x, np.float32(0.1), np.float32(2)),
    "gate": lambda net, x, y: net.op(
        "Mul", x, net.op("HardSigmoid", mean(net, y, [-1, 2]), alpha=0.3, beta=0.4)
    ),
    "flat gate": lambda net, x, _: flat_gate(net, x),
    "channel mean": lambda net, x, y: net.op("Add", x, mean(net, y, [1])),
    "sum": lambda net, x, y: net.op("Add", x, y),
    "pool": lambda net, x, _: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "transposes": lambda net, x, _: onnx_turns(net, x),
    "reshapes": lambda net, x, _: flattened_and_back(net, x),
    "branch": lambda net, x, _: branch(net, x),
}


def turned(net, x, order):
    shape = [net.model.shape(x)[axis] for axis in order]
    return net.op("TRANSPOSE", x, ints(*order, dtype=np.int32), shape=shape)


def padded_pool(net, x, value=-np.inf, widths=((0, 0), (1, 1), (1, 1), (0, 0))):
    batch, *_, channels = shape = net.model.shape(x)
    larger = (batch, HEIGHT + 2, BREADTH + 2, channels)
    padded = net.op("PADV2", x, ints(*widths, dtype=np.int32), np.float32(value), shape=larger)
    options = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, 3, 3)
    return net.op("MAX_POOL_2D", padded, shape=shape, options=options)


def litert_shared(net, x):
    weights, bias = net.shared(net.width, 1, 1, net.width), net.shared(net.width)
    return net.op("CONV_2D", x, weights, bias, options=schema.Conv2DOptionsT(strideW=1, strideH=1))


def litert_gate(net, x, y):
    shape, options = (net.model.shape(x)[0], 1, 1, net.width), schema.ReducerOptionsT(True)
    pooled = net.op("MEAN", y, ints(1, 2, dtype=np.int32), shape=shape, options=options)
    gate = net.op("LOGISTIC", net.conv(pooled, net.width, size=1))
    return net.op("MUL", x, gate, options=schema.MulOptionsT())


LITERT_BLOCKS = {
    "conv": lambda net, x, _: net.conv(x, net.width),
    "relu": lambda net, x, _: net.conv(x, net.width, relu=True),
    "shared": lambda net, x, _: litert_shared(net, x),
    "depthwise": lambda net, x, _: net.depthwise(x),
    "hard-swish": lambda net, x, _: net.op("HARD_SWISH", x),
    "swish and layer": lambda net, x, _: litert_shared(net, net.op("HARD_SWISH", x)),
    "transposes": lambda net, x, _: turned(net, turned(net, x, [0, 3, 1, 2]), [0, 2, 3, 1]),
    "pool": lambda net, x, _: padded_pool(net, x),
    "pool above zero": lambda net, x, _: padded_pool(net, x, value=0.5),
    "lopsided pool": lambda net, x, _: padded_pool(net, x, widths=((0, 0), (2, 0), (0, 2), (0, 0))),
    "gate": litert_gate,
    "scale": lambda net, x, _: net.op("MUL", net.shared(net.width), x, shape=net.model.shape(x)),
    "clamped shift": lambda net, x, _: net.op(
        "ADD", x, net.shared(1, 1, 1, net.width), options=schema.AddOptionsT(1)
    ),
    "less a number": lambda net, x, _: net.op("SUB", x, net.shared(1)),
    "taken from": lambda net, x, _: net.op(
        "SUB", net.shared(net.width), x, shape=net.model.shape(x)
    ),
    "scale by column": lambda net, x, _: net.op("MUL", x, net.shared(BREADTH, 1)),
    "sum": lambda net, x, y: net.op("ADD", x, y, options=schema.AddOptionsT()),
    "residual": lambda net, x, _: net.op("ADD", x, net.depthwise(x), options=schema.AddOptionsT()),
    "join": lambda net, x, y: net.conv(net.concat(x, y), net.width),
}


def graphs(blocks):
    """Each block with how far back its two inputs are, and whether it is an output."""
    back = st.sampled_from([1, 1, 1, 2, 3])
    block = st.tuples(st.sampled_from(list(blocks)), back, back, st.sampled_from([0, 0, 0, 1]))
    return st.fixed_dictionaries(
        {
            "blocks": st.lists(block, min_size=2, max_size=8),
            "width": st.sampled_from([3, 6, 13, 14, 16]),
            "free": st.booleans(),
            "seed": st.integers(0, 99),
        }
    )


def grown(net, first, table, blocks):
    """The outputs."""
    tensors, outputs = [first], []
    for name, one, other, is_output in blocks:
        reads = (tensors[max(-back, -len(tensors))] for back in (one, other))
        tensors.append(table[name](net, *reads))
        outputs += tensors[-1:] * is_output
    return list(dict.fromkeys([tensors[-1], *outputs]))


def onnx_graph(folder, blocks, width, free, seed):
    batch = "batch" if free else 2
    net = OnnxBuilder(batch, 3, HEIGHT, BREADTH, seed=seed, opset=17 + 3 * (seed % 2))
    net.width, net.shared = width, cache(lambda *shape: net.constant(net.normal(*shape, fan_in=9)))
    first = net.input if width == 3 else net.conv(net.input, 3, width)
    for number, value in enumerate(grown(net, first, ONNX_BLOCKS, blocks)):
        value.name, value.dtype = f"y{number}", ir.DataType.FLOAT
        value.shape = ir.Shape([batch, width, HEIGHT, BREADTH])
        net.graph.outputs.append(value)
    ir.save(ir.Model(net.graph, ir_version=10), path := folder / "net.onnx")
    return path


def litert_graph(folder, blocks, width, free, seed):
    net = LiteRtBuilder(None if free else 2, 3, HEIGHT, BREADTH, seed=seed)
    net.width = width
    net.shared = cache(
        lambda *shape: net.model.add_constant("shared", net.normal(*shape, fan_in=9))
    )
    first = turned(net, net.input, [0, 2, 3, 1])
    first = first if width == 3 else net.conv(first, width)
    net.model.subgraph.outputs = grown(net, first, LITERT_BLOCKS, blocks)
    net.model.write(path := folder / "net.tflite")
    return path


def described(path):
    return resolve(format_named("onnx" if path.suffix == ".onnx" else "litert").describe)(path)


def applied(stage, path, options=None):
    """Runs a stage, holds its result to the input's outputs, and returns its path."""
    before, destination = described(path).signature, path.with_stem(f"{path.stem}_")
    model = SimpleNamespace(path=path, signature=before)
    feed = Feed(inputs=before.inputs, image=PICTURES, dims=dict.fromkeys(before.free_dims, 2))
    job = Job(options, destination, path.parent, print, model, feed)
    product = resolve(stage.run)(job)
    if product.unchanged:
        return path
    asked, after = product.signature or before, described(destination).signature
    assert [(s.name, s.dtype, s.shape) for s in (*after.inputs, *after.outputs)] == [
        (s.name, s.dtype, s.shape) for s in (*asked.inputs, *asked.outputs)
    ]
    if path.suffix == ".onnx":
        onnx.checker.check_model(destination, full_check=True)
    sample = np.random.default_rng(0).normal(0, 2, (2, 3, HEIGHT, BREADTH)).astype(np.float32)
    found = infer(destination, *encode([sample], asked.inputs))
    for one, other in zip(found, infer(path, sample), strict=True):
        scale = np.abs(other).max() + 1
        np.testing.assert_allclose(one, other, atol=1e-5 * scale, err_msg=stage.run)
    return destination


def stages_of(format, *kinds):
    fitting = (s for s in declared(Stage) if s.takes == format and s.kind in kinds)
    return [stage for stage in fitting if f".{format}" in stage.run]


def rewritten(path, format):
    """Each rewrite alone, and then all in turn. Returns the ops that are left."""
    stages = stages_of(format, "optimize", "rewrite")
    for stage in stages[1:]:
        applied(stage, path)
    for stage in stages:
        path = applied(stage, path)
    return described(path).ops


@settings(max_examples=40)
@given(graph=graphs(ONNX_BLOCKS))
def test_onnx(tmp_path_factory, graph):
    ops = rewritten(onnx_graph(tmp_path_factory.mktemp("graph"), **graph), "onnx")
    names = [name for name, *_ in graph["blocks"]]
    assert not {"HardSwish", "HardSigmoid"} & set(ops)
    assert ops.get("Elu", 0) <= names.count("steep elu")
    assert ops.get("ReduceMean", 0) <= names.count("channel mean")


@settings(max_examples=60)
@given(graph=graphs(LITERT_BLOCKS))
def test_litert(tmp_path_factory, graph):
    ops = rewritten(litert_graph(tmp_path_factory.mktemp("graph"), **graph), "litert")
    assert "HARD_SWISH" not in ops
    assert ops.get("TRANSPOSE", 0) <= 1 + sum(name == "transposes" for name, *_ in graph["blocks"])


@pytest.mark.parametrize(
    ("format", "build", "blocks"),
    [("onnx", onnx_graph, ONNX_BLOCKS), ("litert", litert_graph, LITERT_BLOCKS)],
)
@given(data=st.data(), layout=st.sampled_from(["nhwc", "source"]), fold=st.booleans())
def test_adapting(tmp_path_factory, format, build, blocks, data, layout, fold):
    path = build(tmp_path_factory.mktemp("graph"), **data.draw(graphs(blocks)))
    options = AdaptOptions(layout=layout, fold_normalisation=fold)
    adapted = applied(*stages_of(format, "adapt"), path, options)
    assert (adapted != path) == (fold or layout == "nhwc")


def chain(*names):
    return {"blocks": [(name, 1, 1, 0) for name in names], "width": 14, "free": False, "seed": 0}


def test_channels_are_padded_between_dense_layers(tmp_path):
    path = onnx_graph(tmp_path, **chain("clip", "depthwise", "gate", "shared"))
    assert rewritten(path, "onnx")["Pad"] == 1
    graph = ir.load(max(tmp_path.iterdir(), key=lambda file: len(file.name))).graph
    assert 16 in [node.attributes.get_int("group") for node in graph]


def test_a_pool_is_padded_with_zeros_only_behind_a_relu(tmp_path):
    names = ("relu", "pool", "conv", "pool", "relu", "lopsided pool")
    ops = rewritten(litert_graph(tmp_path, **chain(*names)), "litert")
    assert (ops["PAD"], ops["PADV2"]) == (2, 1)


def test_a_hard_swish_before_a_residual_block_needs_one_product(tmp_path):
    path = litert_graph(tmp_path, **chain("hard-swish", "residual", "conv"))
    assert rewritten(path, "litert")["MUL"] == 1


def test_a_window_that_holds_only_padding_keeps_its_value(tmp_path):
    net = LiteRtBuilder(2, 3, HEIGHT, BREADTH)
    widths = ints((0, 0), (2, 0), (0, 0), (0, 0), dtype=np.int32)
    x = net.op("PADV2", net.op("RELU", net.input), widths, np.float32(-5), shape=(2, 5, 5, 6))
    x = net.op("MAX_POOL_2D", x, options=schema.Pool2DOptionsT(schema.Padding.SAME, 1, 1, 3, 3))
    assert "PADV2" in rewritten(net.save(tmp_path / "net.tflite", x), "litert")


def test_transposes_cancel_also_with_axes_from_the_end(tmp_path):
    net = LiteRtBuilder(2, 3, HEIGHT, BREADTH)
    x = net.op("TANH", turned(net, net.input, [-1, 0, 1, 2]))
    x = net.op("TANH", turned(net, turned(net, x, [0, 3, 1, 2]), [0, 2, -1, 1]))
    assert rewritten(net.save(tmp_path / "net.tflite", x), "litert")["TRANSPOSE"] == 1


def test_a_tensor_that_a_branch_reads_keeps_its_channels(tmp_path):
    rewritten(onnx_graph(tmp_path, **chain("depthwise", "branch")), "onnx")


def optimized(path):
    return applied(*stages_of("onnx", "optimize"), path)


def test_optimize_keeps_an_input_that_nothing_reads(tmp_path):
    model = ir.load(path := onnx_graph(tmp_path, **chain("conv", "batch norm")))
    model.graph.inputs.insert(0, ir.val("unused", ir.DataType.INT64, (1,)))
    ir.save(model, path)
    job = SimpleNamespace(model=SimpleNamespace(path=path), destination=tmp_path / "slim.onnx")
    resolve(stages_of("onnx", "optimize")[0].run)(job)
    assert described(job.destination).signature == described(path).signature


def test_optimize_does_not_unpack_weights_that_are_stored_small(tmp_path):
    net = OnnxBuilder(2, 3, HEIGHT, BREADTH)
    weights = net.op("Cast", np.ones((BREADTH, 100_000), np.int8), to=ir.DataType.FLOAT)
    x = net.op("MatMul", net.op("Identity", net.input), weights)
    path = net.save(tmp_path / "net.onnx", x, 2, 3, HEIGHT, 100_000)
    assert optimized(path).stat().st_size < 1.1 * path.stat().st_size


def test_optimize_opens_functions_and_passes_on_what_it_cannot_improve(tmp_path):
    text = f"""
        <ir_version: 10, opset_import: ["": 20, "own": 1]>
        net (float[2, 3, {HEIGHT}, {BREADTH}] x) => (float[2, 3, {HEIGHT}, {BREADTH}] y)
            {{ y = own.Block(x) }}
        <domain: "own", opset_import: ["": 20]>
        Block (a) => (b) {{ b = Relu(a) }}
    """
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "net.onnx")
    assert described(path := optimized(path)).ops == {"Relu": 1}
    assert optimized(path) == path


@pytest.mark.long
@pytest.mark.parametrize("first", ["shared", "depthwise"])
@pytest.mark.parametrize("second", ONNX_BLOCKS)
def test_every_block_behind_a_layer(tmp_path_factory, first, second):
    """Fusions look for such pairs. Six channels are also six columns."""
    for width, is_output in ((6, 0), (14, 0), (14, 1)):
        blocks = [(first, 1, 1, is_output), (second, 1, 2, 0), ("shared", 1, 1, 0)]
        rewritten(onnx_graph(tmp_path_factory.mktemp("graph"), blocks, width, True, 0), "onnx")
