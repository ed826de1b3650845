"""A quantized LiteRT model loads and runs, however narrow an output's range was."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Recipe
from gatecast_stages.litert.editor import LiteRtEditor
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import LiteRtBuilder, infer

OPS = {
    "conv": lambda net, x: net.conv(x, 8),
    "depthwise": lambda net, x: net.depthwise(x),
    "two layers": lambda net, x: net.depthwise(net.conv(x, 8)),
    "head": lambda net, x: net.head(x),
    "sum": lambda net, x: net.op("ADD", x, x, options=schema.AddOptionsT()),
    "hard-swish": lambda net, x: net.op("HARD_SWISH", x),
    "product": lambda net, x: net.op("MUL", x, x, options=schema.MulOptionsT()),
}


@pytest.mark.parametrize("kind", OPS)
@pytest.mark.parametrize("width", [1e-3, 1e-7])
def test_an_output_far_narrower_than_its_input(tmp_path, kind, width):
    net = LiteRtBuilder(1, 4, 4, 8)
    editor = LiteRtEditor(net.save(tmp_path / "net.tflite", OPS[kind](net, net.input)))
    ranges = dict.fromkeys(editor.graph.activations, (-width, width)) | {"x": (-1000, 1000)}
    editor.quantize(Recipe(QuantizeOptions(), ranges, frozenset()), path := tmp_path / "q.tflite")
    assert np.isfinite(infer(path, np.ones((1, 4, 4, 8), np.float32))[0]).all()
