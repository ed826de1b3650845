"""Every mode gives a model that loads and is close, on the rewrites' random branching graphs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.graph import Probe, Recipe
from gatecast_stages.litert.editor import LiteRtEditor
from gatecast_stages.metrics.scores import cosine
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.exclusions import without_range
from tests.end_to_end import test_rewrites as random
from tests.support.models import infer

SAMPLE = np.random.default_rng(0).standard_normal((2, 3, random.HEIGHT, random.BREADTH), np.float32)


@pytest.mark.parametrize(
    ("editor_of", "build", "blocks"),
    [
        (OnnxEditor, random.onnx_graph, random.ONNX_BLOCKS),
        (LiteRtEditor, random.litert_graph, random.LITERT_BLOCKS),
    ],
)
@given(data=st.data(), other=st.sampled_from(["dynamic", "weight-only", "float16"]))
def test_outputs_stay_close(tmp_path_factory, editor_of, build, blocks, data, other):
    path = build(tmp_path_factory.mktemp("graph"), **data.draw(random.graphs(blocks)))
    editor, result = editor_of(path), path.with_stem("result")
    editor.instrument([Probe(name, "values") for name in editor.graph.activations], result)
    ranges = {
        name: (float(values.min(initial=0)), float(values.max(initial=0)))
        for name, values in zip(editor.graph.activations, infer(result, SAMPLE), strict=True)
        if np.isfinite(values).all()
    }
    unranged = frozenset(without_range(editor.graph, ranges))
    for mode, float_ops in (("static", unranged), (other, frozenset())):
        editor.quantize(Recipe(QuantizeOptions(mode=mode), ranges, float_ops), result)
        assert random.described(result).signature == random.described(path).signature
        for found, expected in zip(infer(result, SAMPLE), infer(path, SAMPLE), strict=True):
            assert cosine(found.ravel(), expected.ravel()) > 0.95
