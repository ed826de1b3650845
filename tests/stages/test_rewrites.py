"""Every exact rewrite gives equal outputs on random graphs, and removes what it is for."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.catalog import declared, format_named, resolve
from gatecast_stages.stage import Stage
from tests.models import LiteRtBuilder, OnnxBuilder, infer

WIDTH = 14


def onnx_gate(net, x):
    pooled = net.op("ReduceMean", x, np.array([-1, 2]))
    return net.op("Mul", x, net.op("HardSigmoid", pooled, alpha=0.3, beta=0.4))


ONNX_BLOCKS = {
    "conv": lambda net, x: net.conv(x, WIDTH, WIDTH),
    "depthwise": lambda net, x: net.conv(x, WIDTH, WIDTH, groups=WIDTH),
    "hard-swish": lambda net, x: net.op("HardSwish", x),
    "elu": lambda net, x: net.op("Elu", x),
    "shallow elu": lambda net, x: net.op("Elu", x, alpha=0.4),
    "steep elu": lambda net, x: net.op("Elu", x, alpha=2.0),
    "gate": onnx_gate,
    "channel mean": lambda net, x: net.op("Add", x, net.op("ReduceMean", x, np.array([1]))),
    "residual": lambda net, x: net.op("Add", x, net.conv(x, WIDTH, WIDTH, groups=WIDTH)),
}


def there_and_back(net, x):
    for order in ([0, 3, 1, 2], [0, 2, 3, 1]):
        shape = [net.model.shape(x)[axis] for axis in order]
        x = net.op("TRANSPOSE", x, np.array(order, np.int32), shape=shape)
    return x


def padded_pool(net, x):
    widths = np.array([[0, 0], [1, 1], [1, 1], [0, 0]], np.int32)
    padded = net.op("PADV2", x, widths, np.array(-np.inf, np.float32), shape=(1, 7, 7, WIDTH))
    options = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, 3, 3)
    return net.op("MAX_POOL_2D", padded, shape=(1, 5, 5, WIDTH), options=options)


LITERT_BLOCKS = {
    "conv": lambda net, x: net.conv(x, WIDTH),
    "relu": lambda net, x: net.conv(x, WIDTH, relu=True),
    "depthwise": lambda net, x: net.depthwise(x),
    "hard-swish": lambda net, x: net.op("HARD_SWISH", x),
    "transposes": there_and_back,
    "pool": padded_pool,
    "residual": lambda net, x: net.op("ADD", x, net.depthwise(x), options=schema.AddOptionsT()),
}


def rewritten(path, format, sample):
    """Applies each of the format's rewrites in turn, and returns the ops that are left."""
    expected = infer(path, sample)[0]
    stages = [s for s in declared(Stage) if s.takes == format and s.kind in ("optimize", "rewrite")]
    for number, stage in enumerate(s for s in stages if f".{format}." in s.run):
        destination = path.with_stem(str(number))
        job = SimpleNamespace(model=SimpleNamespace(path=path), destination=destination)
        product = resolve(stage.run)(job)
        path = path if product and product.unchanged else destination
        np.testing.assert_allclose(infer(path, sample)[0], expected, rtol=1e-3, atol=1e-4)
    return resolve(format_named(format).describe)(path).ops


@given(blocks=st.lists(st.sampled_from(list(ONNX_BLOCKS)), max_size=5), seed=st.integers(0, 99))
def test_onnx(tmp_path_factory, blocks, seed):
    net = OnnxBuilder(1, 3, 5, 5, seed=seed)
    x = net.conv(net.input, 3, WIDTH)
    for block in blocks:
        x = ONNX_BLOCKS[block](net, x)
    x = net.conv(x, WIDTH, WIDTH, size=1)
    path = net.save(tmp_path_factory.mktemp("graph") / "net.onnx", x, 1, WIDTH, 5, 5)
    ops = rewritten(path, "onnx", net.normal(1, 3, 5, 5, fan_in=0.3))
    assert not {"HardSwish", "HardSigmoid"} & set(ops)
    assert ops.get("Elu", 0) == blocks.count("steep elu")
    assert ops.get("ReduceMean", 0) == blocks.count("channel mean")
    assert ops["Pad"] == 1


@given(blocks=st.lists(st.sampled_from(list(LITERT_BLOCKS)), max_size=6), seed=st.integers(0, 99))
def test_litert(tmp_path_factory, blocks, seed):
    net = LiteRtBuilder(1, 5, 5, 3, seed=seed)
    x = net.conv(net.input, WIDTH)
    for block in blocks:
        x = LITERT_BLOCKS[block](net, x)
    path = net.save(tmp_path_factory.mktemp("graph") / "net.tflite", net.head(x))
    ops = rewritten(path, "litert", net.normal(1, 5, 5, 3, fan_in=0.3))
    assert not {"HARD_SWISH", "TRANSPOSE"} & set(ops)
    after_relu = list(pairwise(blocks)).count(("relu", "pool"))
    assert ops.get("PAD", 0) >= after_relu
