"""An output's declared shape gives way where the graph contradicts it."""

import numpy as np
import onnx
import pytest

from tests.support.models import infer
from tests.support.project import passed, stages
from tests.support.stages import described, loaded


@pytest.mark.parametrize("declared", ["1, steps", "n, 3, 2"])
def test_a_wrong_shape_is_corrected(project, declared):
    nodes = "s = Constant<value_ints = [0, 2, 3]>() t = Tanh(x) y = Reshape(t, s)"
    graph = f"g (float[n, 6] x) => (float[{declared}] y) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 16]> {graph}')
    onnx.save(model, project.folder / "m.onnx")
    build = passed(project.run("model: m.onnx\ntargets: [onnx]\ngate: {latency: off}"))
    dims = onnx.load(build.artifact).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [0, 2, 3]
    assert infer(build.artifact, np.ones((1, 6), np.float32))[0].shape == (1, 2, 3)
    assert not stages(build)["optimize"].repairs


def test_an_older_reshape_to_computed_sizes_shows_its_rank(tmp_path):
    nodes = "s = Shape(x) k = Constant<value_ints = [1]>() c = Concat<axis = 0>(s, k) "
    graph = f"g (float[n, 6] x) => (float[1, steps] y) {{ {nodes} y = Reshape(x, c) }}"
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 12]> {graph}')
    onnx.save(model, tmp_path / "m.onnx")
    assert len(described(loaded(tmp_path / "m.onnx")[0]).signature.outputs[0].shape) == 3
