"""Models with their weights in a side file. The limit is lowered, so that a small one has one."""

from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from gatecast_stages.graph import Probe, Recipe
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx import model as files
from gatecast_stages.onnx import optimize, runner
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import OnnxBuilder, infer
from tests.support.project import passed, stages

WIDTH = 64
SAMPLE = np.random.default_rng(0).standard_normal((1, WIDTH), np.float32)


def save(path, seed=0):
    """At an old opset, with a weight behind a transpose and another in a Constant node."""
    net = OnnxBuilder(1, WIDTH, seed=seed, opset=12)
    turned = net.op("Transpose", net.normal(WIDTH, WIDTH))
    held = net.op("Constant", value=ir.tensor(net.normal(WIDTH, WIDTH)))
    x = net.op("MatMul", net.op("Relu", net.op("MatMul", net.input, turned)), held)
    net.save(path, net.op("Add", net.op("Identity", x), net.normal(WIDTH)), 1, WIDTH)
    ir.save(ir.load(path), path, external_data="weights.bin")
    return path


@pytest.fixture
def optimized(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", 4000)
    monkeypatch.setattr(runner, "ONE_SESSION_BYTES", 4000)
    source, destination = save(tmp_path / "net.onnx"), tmp_path / "model.onnx"
    optimize.run(SimpleNamespace(model=SimpleNamespace(path=source), destination=destination))
    np.testing.assert_allclose(infer(destination, SAMPLE), infer(source, SAMPLE), atol=1e-5)
    return destination


def test_optimize_folds_the_weights_that_it_set_aside(optimized):
    assert files.describe(optimized).ops == {"MatMul": 2, "Relu": 1, "Add": 1}
    assert optimized.stat().st_size < 2000


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight-only", "float16"])
def test_every_mode_writes_a_side_file(optimized, mode):
    editor, destination = OnnxEditor(optimized), optimized.with_stem("quantized")
    editor.instrument([Probe(name, "values") for name in editor.graph.activations], destination)
    values = zip(editor.graph.activations, infer(destination, SAMPLE), strict=True)
    ranges = {name: (float(array.min()), float(array.max())) for name, array in values}
    editor.quantize(Recipe(QuantizeOptions(mode=mode), ranges, frozenset()), destination)
    side_files = (path.with_name(f"{path.name}.data") for path in (destination, optimized))
    assert np.divide(*(file.stat().st_size for file in side_files)) <= 0.5
    np.testing.assert_allclose(infer(destination, SAMPLE), infer(optimized, SAMPLE), atol=0.1)


def test_a_runner_looks_inside_with_one_session_at_a_time(optimized):
    loaded = runner.OnnxRunner(optimized, RuntimeSettings())
    (expected,) = loaded.run([SAMPLE])
    assert loaded.execution().ops
    assert "_session" not in vars(loaded)
    np.testing.assert_allclose(loaded.tensors([SAMPLE])["y"], expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.run([SAMPLE])[0], expected)


def test_a_side_file_is_published_and_hashed_with_its_model(project):
    step = """
        import onnx_ir as ir

        def edit(source, destination):
            ir.save(ir.load(source), destination, external_data="model.onnx.data")
    """
    project.write("step.py", step)
    config = "model: net.onnx\nstages: [python: {call: 'step.py:edit'}]\ngate: {latency: off}"
    for seed in (0, 1):
        source = save(project.folder / "net.onnx", seed)
        build = passed(project.run(config))
        assert not stages(build)["python"].cached
        assert build.artifact.with_name("model.onnx.data").is_file()
        np.testing.assert_array_equal(infer(build.artifact, SAMPLE), infer(source, SAMPLE))
