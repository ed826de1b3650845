import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast.system.home import home
from gatecast_stages.artifact import Artifact
from gatecast_stages.calibration import stage
from gatecast_stages.calibration.probes import ExtremeProbes
from gatecast_stages.calibration.ranges import choose_ranges
from gatecast_stages.calibration.statistics import FILENAME, Statistics
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import StageError
from gatecast_stages.gpu_calibration import batches, exposing
from gatecast_stages.graph import Probe
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.stage import Job
from tests.support.models import (
    LiteRtBuilder,
    OnnxBuilder,
    classifier_project,
    infer,
    onnx_classifier,
)
from tests.support.project import passed, stages

FORMATS = pytest.mark.parametrize("format", ["onnx", "litert"])
METHODS = ["mean", "minmax", "percentile", "entropy", "mse"]
SIDE, WIDTH = 32, 12
PADS = np.array([[0, 0], [1, 1], [1, 1], [0, 0]])


def artifact(path):
    format = format_named("onnx" if path.suffix == ".onnx" else "litert")
    description = dict(resolve(format.describe)(path))
    return Artifact(**description, format=format.name, path=path, digest="", size_bytes=0)


def calibrate(path, samples, **options):
    """The folder of the statistics, and what the stage said. `batch` takes the GPU's route."""
    model, options = artifact(path), CalibrateOptions(**options)
    data = Path(tempfile.mkdtemp()) / "samples.npy"
    np.save(data, samples)
    feed, sides = Feed(inputs=model.signature.inputs, path=data), {}
    for step in (exposing, batches) if options.batch else (stage,):
        folder, scratch = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
        product = step.run(Job(options, folder / "out", scratch, max, model, feed, sides))
        sides = {"calibrate": folder}
    return folder, product


def statistics(path, samples, **options):
    return Statistics.load(calibrate(path, samples, **options)[0])


def pictures(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, SIDE, SIDE), np.float32)


def twin(format, folder):
    """One network in either format: conv, SiLU, a max-pool padded with -inf, ReLU, reshape."""
    weights = OnnxBuilder().normal(WIDTH, 3, 3, 3, fan_in=27)
    bias, floor = np.full(WIDTH, -0.5, np.float32), np.array(-np.inf, np.float32)
    if format == "onnx":
        net = OnnxBuilder(1, 3, SIDE, SIDE)
        x = net.op("Conv", net.input, weights, bias, pads=[1] * 4)
        x = net.op("Mul", x, net.op("Sigmoid", x))
        x = net.op("Pad", x, PADS[[0, 3, 1, 2]].T.ravel(), floor)
        x = net.op("Relu", net.op("MaxPool", x, kernel_shape=[3, 3]))
        return net.save(folder / "twin.onnx", net.op("Reshape", x, np.array([1, -1])))
    net, shape = LiteRtBuilder(1, 3, SIDE, SIDE), (1, SIDE, SIDE, WIDTH)
    x = net.op("TRANSPOSE", net.input, np.int32([0, 2, 3, 1]), shape=(1, SIDE, SIDE, 3))
    conv = schema.Conv2DOptionsT(strideW=1, strideH=1)
    x = net.op("CONV_2D", x, weights.transpose(0, 2, 3, 1), bias, shape=shape, options=conv)
    x = net.op("MUL", x, net.op("LOGISTIC", x), options=schema.MulOptionsT())
    x = net.op("PADV2", x, PADS.astype(np.int32), floor, shape=(1, SIDE + 2, SIDE + 2, WIDTH))
    pool = schema.Pool2DOptionsT(schema.Padding.VALID, 1, 1, 3, 3)
    x = net.op("RELU", net.op("MAX_POOL_2D", x, shape=shape, options=pool))
    x = net.op("RESHAPE", x, np.int32([1, -1]), shape=(1, SIDE * SIDE * WIDTH))
    return net.save(folder / "twin.tflite", x)


@FORMATS
def test_derived_extremes_are_the_true_ones_without_the_pools_padding(format, tmp_path):
    path, samples = twin(format, tmp_path), pictures(5)
    editor = stage.editor_of(artifact(path))
    names = editor.graph.activations
    assert len(ExtremeProbes(editor.graph).probes) == 9 < 2 * len(names)
    editor.instrument([Probe(name, "values") for name in names], whole := path.with_stem("whole"))
    runs = [infer(whole, sample[None]) for sample in samples]
    assert sum(np.isinf(tensor).any() for tensor in runs[0]) == 1
    true = np.array([[(t[np.isfinite(t)].min(), t.max()) for t in run] for run in runs])
    found = statistics(path, samples)
    expected = {
        "mean": true.mean(axis=0),
        "minmax": np.stack([true[..., 0].min(axis=0), true[..., 1].max(axis=0)], axis=1),
    }
    for method, limits in expected.items():
        ranges = choose_ranges(found, method)
        assert tuple(ranges) == names
        np.testing.assert_allclose([*ranges.values()], limits.clip([-9, 0], [0, 9]), atol=1e-5)


@pytest.mark.parametrize(("value", "high"), [(None, 1), (7, 7)])
def test_padding_sets_a_range_only_with_a_value_of_its_own(tmp_path, value, high):
    net = OnnxBuilder(1, 4)
    padded = net.op("Pad", net.input, np.array([0, 1, 0, 1]), *([np.float32(value)] * bool(value)))
    found = statistics(net.save(tmp_path / "m.onnx", padded), np.ones((2, 4), np.float32))
    assert choose_ranges(found, "minmax")["y"] == (0, high)


@FORMATS
@pytest.mark.parametrize("count", [1, 2, 7, 33])
def test_every_sample_is_used_once(format, count, tmp_path):
    samples = np.zeros_like(pictures(count))
    samples[:, 0, 0, 0] = np.arange(1, count + 1) ** 2
    found = statistics(twin(format, tmp_path), samples, histograms=True)
    assert found.samples == count
    assert found.mean_extremes[0, 1] == pytest.approx(samples[:, 0, 0, 0].mean(), rel=1e-6)
    assert found.histograms[0].sum() == samples.size


@FORMATS
def test_the_stored_bytes_do_not_depend_on_the_order(format, tmp_path):
    path, samples = twin(format, tmp_path), pictures(20)
    orders = (np.random.default_rng(seed).permutation(samples) for seed in range(3))
    folders = (calibrate(path, order, histograms=True)[0] for order in orders)
    assert len({(folder / FILENAME).read_bytes() for folder in folders}) == 1


def test_both_formats_give_the_same_ranges(tmp_path):
    onnx, litert = (
        statistics(twin(format, tmp_path), pictures(60), histograms=True)
        for format in ("onnx", "litert")
    )
    for method in METHODS:
        one, other = ([*choose_ranges(s, method, 99.5).values()] for s in (onnx, litert))
        assert other.pop(1) == other[0]  # LiteRT's transposed input.
        # Histograms count a part of each tensor, and the two layouts put other values there.
        tolerance = (
            1e-5 if method in ("mean", "minmax") else 0.03 if method == "percentile" else 0.2
        )
        np.testing.assert_allclose(one, other, rtol=tolerance, err_msg=method)


def test_a_large_channel_is_not_missed_by_the_stride(tmp_path):
    net = LiteRtBuilder(1, 64, 64, 21)
    path = net.save(tmp_path / "wide.tflite", net.op("RELU", net.input))
    for channel in (1, 20):
        samples = np.ones((1, 64, 64, 21), np.float32)
        samples[..., channel] = 50
        ranges = choose_ranges(statistics(path, samples, histograms=True), "percentile", 97)
        assert ranges["x"][1] == pytest.approx(50, rel=0.03)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    path, peaks = twin("onnx", tmp_path), []
    for samples in (pictures(50), pictures(500)):
        tracemalloc.start()
        calibrate(path, samples, histograms=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2e6  # The 450 further samples alone are 5.5 MB.


@FORMATS
def test_one_calibration_serves_every_range_method(project, format):
    config = classifier_project(project, format) + (
        "stages: [calibrate: {histograms: true}, quantize]\ngate: {latency: off, outputs: off}"
    )
    models = set()
    for method in METHODS:
        build = passed(project.run(config, f"quantize.ranges={method}"))
        assert stages(build)["calibrate"].cached == (method != METHODS[0])
        assert not stages(build)["quantize"].cached
        models.add(build.artifact.read_bytes())
    assert len(models) >= 3  # On so few values, the methods that clip may find nothing to.


def assert_same_ranges(one, other):
    assert (one.samples, one.names.tolist()) == (other.samples, other.names.tolist())
    for method in METHODS:
        ranges = [[*choose_ranges(side, method).values()] for side in (one, other)]
        np.testing.assert_allclose(*ranges, rtol=1e-3, atol=1e-5, err_msg=method)


@pytest.mark.parametrize("model", ["fixed", "fixed at 2", "free"])
def test_batches_give_the_same_ranges(tmp_path, model):
    batch = "batch" if model == "free" else 2
    path = onnx_classifier(tmp_path / "m.onnx", batch, SIDE, WIDTH)
    path = twin("onnx", tmp_path) if model == "fixed" else path
    folder, product = calibrate(path, pictures(11), histograms=True, batch=4)
    assert (product.facts["batch"], product.warnings) == (4, ())
    assert_same_ranges(Statistics.load(folder), statistics(path, pictures(11), histograms=True))


@pytest.mark.parametrize(("axis", "reason"), [(0, "mixes the samples"), (1, "did not run")])
def test_a_model_that_cannot_take_batches_runs_sample_by_sample(tmp_path, axis, reason):
    net = OnnxBuilder(1, 3, SIDE, SIDE)
    if axis:
        output = net.op("Concat", net.input, net.normal(1, 1, SIDE, SIDE), axis=1)
    else:
        output = net.op("Softmax", net.input, axis=0)
    path = net.save(tmp_path / "m.onnx", output)
    folder, product = calibrate(path, pictures(6), histograms=True, batch=4)
    assert reason in product.warnings[0]
    assert_same_ranges(Statistics.load(folder), statistics(path, pictures(6), histograms=True))


def test_a_route_that_computes_something_else_is_refused(tmp_path, monkeypatch):
    other = onnx_classifier(tmp_path / "other.onnx", 1, SIDE, WIDTH, seed=1)

    def with_other_weights(path):
        model = ir.load(path)
        for name, value in ir.load(other).graph.initializers.items():
            model.graph.initializers[name].const_value = value.const_value
        return model

    monkeypatch.setattr(batches, "read", with_other_weights)
    with pytest.raises(StageError, match="on the model's own runtime"):
        calibrate(onnx_classifier(tmp_path / "m.onnx", 1, SIDE, WIDTH), pictures(2), batch=2)


@FORMATS
def test_the_gpus_route_runs_from_a_config_and_gives_the_same_ranges(project, format):
    path = twin(format, project.folder)
    np.save(project.folder / "samples.npy", pictures(11))
    config = (
        f"model: {path.name}\ndata: {{calibration: samples.npy}}\n"
        "stages: [calibrate: {batch: 4, histograms: true}]"
    )
    facts = stages(passed(project.run(config)))["calibrate"].facts
    assert (facts["samples"], facts["batch"], facts["device"]) == (11, 4, "cpu")
    (stored,) = home().glob(f"store/**/{FILENAME}")
    own = statistics(path, pictures(11), histograms=True)
    assert_same_ranges(Statistics.load(stored.parent), own)
