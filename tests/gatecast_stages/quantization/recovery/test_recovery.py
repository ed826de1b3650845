import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Layer, Probe, Rescale
from gatecast_stages.onnx.model import describe
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.recovery import equalise
from gatecast_stages.quantization.recovery.gradients import Backward
from gatecast_stages.quantization.recovery.groups import find_groups
from gatecast_stages.quantization.recovery.network import network_of
from gatecast_stages.quantization.weights import on_grid
from tests.support.models import LiteRtBuilder, OnnxBuilder, infer
from tests.support.project import passed, stages

WIDTH = 16
SHAPES = {"onnx": (3, 8, 8), "litert": (8, 8, 3)}
NAMES = {"onnx": "net.onnx", "litert": "net.tflite"}
RELU6 = schema.ActivationFunctionType.RELU6
THREE = np.array([3], np.float32)

BLOCKS = {
    "onnx": {
        "conv": lambda n, x: n.conv(x, WIDTH, WIDTH, size=1),
        "depthwise": lambda n, x: n.conv(x, WIDTH, WIDTH, groups=WIDTH),
        "relu": lambda n, x: n.op("Relu", x),
        "silu": lambda n, x: n.op("Mul", x, n.op("Sigmoid", x)),
        "hard gate": lambda n, x: n.op(
            "Mul", x, n.op("Clip", n.op("Add", x, THREE), np.float32(0), np.float32(6))
        ),
        "square": lambda n, x: n.op("Mul", x, x),
        "residual": lambda n, x: n.op("Add", x, n.conv(x, WIDTH, WIDTH, size=1)),
        "halves": lambda n, x: n.op(
            "Concat", *(n.conv(x, WIDTH, width, size=1) for width in (5, WIDTH - 5)), axis=1
        ),
        "twice": lambda n, x: n.op("Concat", *[n.conv(x, WIDTH, WIDTH // 2)] * 2, axis=1),
        "dense": lambda n, x: n.conv(
            n.op("Concat", n.conv(x, WIDTH, 4), x, axis=1), WIDTH + 4, WIDTH
        ),
    },
    "litert": {
        "conv": lambda n, x: n.conv(x, WIDTH, size=1),
        "depthwise": lambda n, x: n.depthwise(x),
        "relu": lambda n, x: n.op("RELU", x),
        "silu": lambda n, x: n.op("MUL", x, n.op("LOGISTIC", x), options=schema.MulOptionsT()),
        "hard gate": lambda n, x: n.op(
            "MUL",
            x,
            n.op("ADD", x, THREE, options=schema.AddOptionsT(RELU6)),
            options=schema.MulOptionsT(),
        ),
        "square": lambda n, x: n.op("MUL", x, x, options=schema.MulOptionsT()),
        "residual": lambda n, x: n.op(
            "ADD", x, n.conv(x, WIDTH, size=1), options=schema.AddOptionsT()
        ),
        "halves": lambda n, x: n.concat(*(n.conv(x, width, size=1) for width in (5, WIDTH - 5))),
        "twice": lambda n, x: n.concat(*[n.conv(x, WIDTH // 2)] * 2),
        "dense": lambda n, x: n.conv(n.concat(n.conv(x, 4), x), WIDTH),
    },
}


def network(folder, format, blocks, seed=0):
    """Its output is a feature map, in which no error averages out."""
    onnx = format == "onnx"
    net = (OnnxBuilder if onnx else LiteRtBuilder)(1, *SHAPES[format], seed=seed)
    x = net.conv(net.input, 3, WIDTH) if onnx else net.conv(net.input, WIDTH)
    for block in (*blocks, "conv"):
        x = BLOCKS[format][block](net, x)
    return net.save(folder / NAMES[format], x, *((1, WIDTH, 8, 8) if onnx else ()))


def editor_of(path, format):
    return resolve(format_named(format).editor)(path)


@pytest.mark.parametrize("format", ["onnx", "litert"])
@given(blocks=st.lists(st.sampled_from(list(BLOCKS["onnx"])), max_size=5), seed=st.integers(0, 99))
def test_any_scaling_of_any_group_is_exact(tmp_path_factory, format, blocks, seed):
    folder, random = tmp_path_factory.mktemp("graph"), np.random.default_rng(seed)
    editor = editor_of(path := network(folder, format, blocks, seed), format)
    sample = random.standard_normal((1, *SHAPES[format])).astype(np.float32)

    def observe(probes, part, study):
        editor.instrument(probes, path.with_stem("probed"))
        return [study(0, infer(path.with_stem("probed"), one)) for one in [sample][part]]

    known = network_of(editor, observe, QuantizeOptions())
    groups = find_groups(known.graph, known.layers, known.channels, editor.channel_axis)
    assert groups or "square" in blocks or {"silu", "hard gate"} & set(blocks)
    scalings = [equalise.Scaling(one, random.uniform(0.05, 1, one.size), 1) for one in groups]
    scaled, rescales = equalise.apply(known, scalings)
    editor.edited(scaled.layers, rescales).write(path.with_stem("scaled"))
    expected = infer(path, sample)[0]
    found = infer(path.with_stem("scaled"), sample)[0]
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("format", ["onnx", "litert"])
@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_uneven_channels_are_caught_and_recovered(project, format, activation):
    editor = editor_of(path := network(project.folder, format, [activation, "depthwise"]), format)
    first, second = [op for op in editor.graph.ops if editor.layer(op)][:2]
    loud = np.where(np.arange(WIDTH) < 2, 120, 1).astype(np.float32)
    one, other = editor.layer(first), editor.layer(second)
    layers = {
        first.name: Layer(one.weights * loud[:, None, None], one.bias),
        second.name: Layer(other.weights / loud[:, None, None], other.bias),
    }
    editor.edited(layers, []).write(path)
    project.samples("samples.npy", 24, *SHAPES[format])
    start = f"model: {path.name}\ndata: {{calibration: samples.npy}}\ngate: {{latency: off}}\n"
    build = passed(project.run(f"{start}targets: [{format}-int8]"))
    quantize = stages(build)["quantize"]
    assert quantize.verdict == "repaired"
    assert quantize.attempts[0].failed_checks == ("outputs",)
    assert quantize.fidelity["outputs"]["y"]["cosine"] > 0.99
    (chosen,) = (one for one in quantize.facts["trade_offs"] if one["chosen"])
    assert ("gates" in chosen["label"]) == (activation == "silu")
    assert quantize.facts["float_ops"] == {}
    assert_the_pin_gives_the_same_bytes(project, start, format, build)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_loud_part_of_a_concatenation_is_evened_out(project, format):
    editor = editor_of(path := network(project.folder, format, ["halves"]), format)
    _, part, _, reader = [op for op in editor.graph.ops if editor.layer(op)]
    loud = np.where(np.arange(WIDTH) < 5, 100, 1).astype(np.float32)
    one, other = editor.layer(part), editor.layer(reader)
    layers = {
        part.name: Layer(one.weights * 100, one.bias * 100),
        reader.name: Layer(other.weights / loud[:, None], other.bias),
    }
    editor.edited(layers, []).write(path)
    project.samples("samples.npy", 24, *SHAPES[format])
    start = f"model: {path.name}\ndata: {{calibration: samples.npy}}\ngate: {{latency: off}}\n"
    quantize = stages(passed(project.run(f"{start}targets: [{format}-int8]")))["quantize"]
    assert quantize.verdict == "repaired"
    assert quantize.fidelity["outputs"]["y"]["cosine"] > 0.995
    assert quantize.facts["float_ops"] == {}


@pytest.mark.parametrize("width", [WIDTH, WIDTH + 1])
def test_a_rescale_multiplies_each_channel_whichever_kernel_it_gets(tmp_path, width):
    net = LiteRtBuilder(1, 4, 4, width)
    editor = editor_of(net.save(tmp_path / "net.tflite", net.op("RELU", net.input)), "litert")
    factors, sample = np.linspace(0.1, 2, width), net.normal(1, 4, 4, width)
    editor.edited({}, [Rescale("y", "x", factors)]).write(path := tmp_path / "rescaled.tflite")
    np.testing.assert_allclose(infer(path, sample)[0], sample.clip(0) * factors, rtol=1e-5)


def test_the_goal_of_accuracy_searches_a_close_model_and_its_pin_keeps_the_rewrites(project):
    net = OnnxBuilder(1, 3, 8, 8)
    loud = np.float32([8, *[1] * (WIDTH - 1)]).reshape(-1, 1, 1, 1)
    x = net.op("Relu", net.op("Conv", net.input, net.normal(WIDTH, 3, 1, 1, fan_in=3) * loud))
    x = net.op("HardSwish", net.op("Conv", x, 1 / loud, group=WIDTH))
    x = net.op("ReduceMean", net.conv(x, WIDTH, WIDTH), np.array([2, 3]))
    net.save(project.folder / "net.onnx", net.conv(x, WIDTH, WIDTH, size=1), 1, WIDTH, 1, 1)
    project.samples("samples.npy", 24, 3, 8, 8)
    start = "model: net.onnx\ndata: {calibration: samples.npy}\ngate: {latency: off}\n"
    start += "goal: accuracy\n"
    build = passed(project.run(f"{start}targets: [onnx-int8]"))
    quantize = stages(build)["quantize"]
    assert quantize.verdict == "pass"
    assert {"recover-accuracy", "decompose-hard-swish", "pad-channels"} <= set(quantize.repairs)
    assert describe(build.artifact).quantized
    assert_the_pin_gives_the_same_bytes(project, start, "onnx", build)


def assert_the_pin_gives_the_same_bytes(project, start, format, build):
    pins = build.advice[0].partition(": ")[2].replace("gate: {", "gate: {latency: off, ")
    searched = build.artifact.read_bytes()
    pinned = passed(project.run(f"{start}targets: [{format}-int8: {{{pins}}}]"))
    assert "trade_offs" not in stages(pinned)["quantize"].facts
    assert pinned.artifact.read_bytes() == searched


@pytest.mark.parametrize("format", ["onnx", "litert"])
@given(blocks=st.lists(st.sampled_from(list(BLOCKS["onnx"])), max_size=4), seed=st.integers(0, 99))
def test_gradients_predict_what_a_changed_bias_does(tmp_path_factory, format, blocks, seed):
    folder, random = tmp_path_factory.mktemp("graph"), np.random.default_rng(seed)
    editor = editor_of(path := network(folder, format, blocks, seed), format)
    graph, axis = editor.graph, editor.channel_axis
    sample = random.standard_normal((1, *SHAPES[format])).astype(np.float32)
    editor.instrument([Probe(n, "values") for n in graph.activations], path.with_stem("probed"))
    arrays = (np.moveaxis(a, axis, -1) for a in infer(path.with_stem("probed"), sample))
    values = dict(zip(graph.activations, arrays, strict=True))
    layers = {op.name: layer for op in graph.ops if (layer := editor.layer(op))}
    windows = {op.name: window for op in graph.ops if (window := editor.window(op))}
    gradients = {n: g for n, g, _ in Backward(graph, layers, windows).gradients(values, seed)}

    first, output = graph.ops[0], graph.outputs[0]
    slope = gradients[first.outputs[0]].sum((0, 1, 2))
    nudge = (1e-3 * np.sign(slope)).astype(np.float32)
    nudged = Layer(layers[first.name].weights, layers[first.name].bias + nudge)
    editor.edited({first.name: nudged}, []).write(path.with_stem("nudged"))
    change = np.moveaxis(infer(path.with_stem("nudged"), sample)[0], axis, -1) - values[output]
    assert (gradients[output] * change).sum() == pytest.approx(slope @ nudge, rel=0.1)


def test_a_join_of_boxes_and_scores_stays_float(project):
    net = OnnxBuilder(1, 3, 8, 8)
    x = net.op("Relu", net.conv(net.input, 3, WIDTH))
    boxes = net.op("Mul", net.op("Sigmoid", net.conv(x, WIDTH, 4)), np.float32(640))
    joined = net.op("Concat", boxes, net.op("Sigmoid", net.conv(x, WIDTH, 6)), axis=1)
    net.save(
        project.folder / "net.onnx", net.op("Reshape", joined, np.array([1, 10, 64])), 1, 10, 64
    )
    project.samples("samples.npy", 24, 3, 8, 8)
    config = "model: net.onnx\ndata: {calibration: samples.npy}\ngate: {latency: off}\n"
    build = passed(project.run(f"{config}targets: [onnx-int8]"))
    assert stages(build)["quantize"].verdict == "repaired"
    sample = np.load(project.folder / "samples.npy")[:1]
    scores, expected = (
        infer(p, sample)[0][:, 4:] for p in (build.artifact, project.folder / "net.onnx")
    )
    assert np.abs(scores - expected).mean() < 0.02


@given(
    seed=st.integers(0, 999), taps=st.sampled_from([1, 9, 49]), levels=st.sampled_from([64, 127])
)
def test_a_kernels_rounding_errors_cancel_and_the_scale_stays(seed, taps, levels):
    weights = np.random.default_rng(seed).standard_normal((4, 3, taps)).astype(np.float32)
    peaks = np.abs(weights).max(axis=(1, 2), keepdims=True)
    steps = on_grid(weights, levels) * levels / peaks
    errors = steps - weights * levels / peaks
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)
    np.testing.assert_allclose(np.abs(steps).max(axis=(1, 2)), levels, atol=1e-3)
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=2)).max() < 0.501


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_layer_that_never_fires_leaves_a_model_that_runs(project, format):
    path = network(project.folder, format, ["conv", "relu", "conv", "residual"])
    editor = editor_of(path, format)
    dead = [op for op in editor.graph.ops if editor.layer(op)][1]
    layer = editor.layer(dead)
    editor.edited({dead.name: Layer(layer.weights / 1000, layer.bias - 1)}, []).write(path)
    project.samples("samples.npy", 16, *SHAPES[format])
    start = f"model: {path.name}\ndata: {{calibration: samples.npy}}\ngate: {{latency: off}}\n"
    for options in ("{}", "{remedies: {}}"):
        passed(project.run(f"{start}targets: [{format}-int8: {options}]"))
