"""Both web runtimes, in one real browser that the tests share."""

import os
import signal
import urllib.request
from urllib.error import HTTPError

import numpy as np
import onnx
import onnx.parser
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.browser.litert import LiteRtWebRunner
from gatecast_stages.browser.onnx import OnnxWebRunner
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.messages.measurements import RuntimeSettings
from tests.support.models import CLASSIFIERS, LiteRtBuilder, infer, litert_classifier
from tests.support.stages import loaded, quantized


def opened(path, threads=1, **browser):
    runner = OnnxWebRunner if path.suffix == ".onnx" else LiteRtWebRunner
    return runner(path, RuntimeSettings(threads=threads, options={"browser": browser}))


def classifier(folder, format, **options):
    build, name, shape = CLASSIFIERS[format]
    x = np.random.default_rng(0).standard_normal((1, *shape)).astype(np.float32)
    return build(folder / name, **options), x


def parsed(folder, text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "own": 1]> {text}')
    onnx.save(model, folder / "parsed.onnx")
    return folder / "parsed.onnx"


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("format", CLASSIFIERS)
def test_outputs_and_times_come_from_the_browser(tmp_path, format, threads):
    path, x = classifier(tmp_path, format)
    runner = opened(path, threads)
    start = runner.cold_start(0, [x])
    assert start.place.endswith("(wasm)") and start.seconds > start.call_seconds > 0
    np.testing.assert_allclose(runner.run([x])[0], infer(path, x)[0], atol=1e-4)
    times = runner.time([x], 3)
    assert len(times) == 3 and min(times) > 0
    targets = runner.tab.chromium.call("Target.getTargets")["targetInfos"]
    (page,) = (t["targetId"] for t in targets if t["url"] == f"{runner.tab.url}bench.html")
    workers = [t for t in targets if t["type"] == "worker" and t["parentId"] == page]
    assert bool(workers) == (threads > 1)


@pytest.mark.parametrize(
    ("format", "convolution"), [("onnx", "QLinearConv"), ("litert", "CONV_2D")]
)
def test_an_int8_model_is_profiled_op_by_op(tmp_path, format, convolution):
    path, x = classifier(tmp_path, format)
    np.save(tmp_path / "samples.npy", np.repeat(x, 4, axis=0))
    runner = opened(quantized(path, tmp_path / "samples.npy"))
    runner.run([x])
    layers = [layer for layer in runner.profile([x]) if layer.type == convolution]
    assert len(layers) == 2 and all(layer.name.startswith("conv") for layer in layers)
    assert min(layer.ms for layer in layers) > 0
    assert runner.execution().ops[convolution] == 2


def test_onnx_takes_free_dimensions_and_every_kind_of_number(tmp_path):
    runner = opened(
        parsed(
            tmp_path,
            """g (bool[n] keep, int64[n] ids, float16[n] half, int64 step)
                => (bool[n] dropped, int64[n] next, float16[n] same, int64[1, m] kept) {
                dropped = Not(keep) next = Add(ids, step) same = Identity(half) kept = NonZero(keep)
            }""",
        )
    )
    for keep in ([True, False, True], [False]):
        count = len(keep)
        inputs = [np.array(keep), np.arange(count) + 2**40, np.full(count, 0.1, "f2"), np.array(3)]
        for found, expected in zip(runner.run(inputs), infer(runner.path, *inputs), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_onnx_weights_may_be_in_a_file_of_their_own(tmp_path):
    path, x = classifier(tmp_path, "onnx")
    expected = infer(path, x)[0]
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="my weights#1")
    np.testing.assert_allclose(opened(path).run([x])[0], expected, atol=1e-4)


def test_an_op_that_the_runtime_lacks_is_named_and_harms_no_other_model(tmp_path):
    path, x = classifier(tmp_path, "onnx")
    strange = parsed(tmp_path, "g (float[1] x) => (float[1] y) { y = own.Strange(x) }")
    with pytest.raises(StageError, match=r"onnxruntime-web in the browser: .*Strange"):
        opened(strange).run([np.zeros(1, "f")])
    net = LiteRtBuilder(1, 4)
    y = net.op("CUSTOM", net.input)
    net.model.model.operatorCodes[0].customCode = b"Strange"
    with pytest.raises(StageError, match="has no kernel for Strange"):
        opened(net.save(tmp_path / "strange.tflite", y)).run([np.zeros((1, 4), "f")])
    assert opened(path).run([x])[0].shape == (1, 10)


def test_litert_says_what_to_do_about_a_free_dimension(tmp_path):
    free, x = litert_classifier(tmp_path / "free.tflite", batch=None), np.ones((2, 16, 16, 3), "f")
    with pytest.raises(InputError, match=r"free dimension, as in x: float32\[batch.*`inputs`"):
        opened(free)
    one = loaded(free, inputs={"x": {"shape": [1, 16, 16, 3]}})[0]
    np.testing.assert_allclose(opened(one).run([x[:1]])[0], infer(free, x[:1])[0], atol=1e-4)
    two = loaded(free, inputs={"x": {"shape": [2, 16, 16, 3]}})[0]
    with pytest.raises(InputError, match='output "y" has a free size'):
        opened(two).run([x])


def test_a_state_inside_is_kept_between_calls_until_a_restart(tmp_path):
    net = LiteRtBuilder(1, 4)
    model, options = net.model, schema.VarHandleOptionsT(container="", sharedName="last")
    handle = model.add_tensor("handle", (), "resource")
    model.ops.append(model.make_op("VAR_HANDLE", [], [handle], options))
    y = net.op("ADD", net.input, net.op("READ_VARIABLE", handle, shape=(1, 4)))
    model.ops.append(model.make_op("ASSIGN_VARIABLE", [handle, y], [], None))
    first = LiteRtBuilder(1, 4)
    first.model.model.operatorCodes = model.model.operatorCodes
    first.model.model.buffers = model.model.buffers
    own = first.model.add_tensor("own", (), "resource")
    zeros = first.model.add_constant("zeros", np.zeros((1, 4), "f"))
    first.model.ops.append(first.model.make_op("VAR_HANDLE", [], [own], options))
    first.model.ops.append(first.model.make_op("ASSIGN_VARIABLE", [own, zeros], [], None))
    first.model.subgraph.inputs = []
    model.model.subgraphs.append(first.model.subgraph)
    model.ops.insert(0, model.make_op("CALL_ONCE", [], [], schema.CallOnceOptionsT(1)))
    runner, x = opened(net.save(tmp_path / "sum.tflite", y)), np.ones((1, 4), "f")
    sums = [one.resume([x])[0].max() for one in (runner, runner, runner.restarted())]
    assert sums == [1, 2, 1]


def test_a_fused_recurrent_layer_is_refused_by_name(tmp_path):
    net = LiteRtBuilder(1, 4)
    state = net.model.add_tensor("state", (1, 4))
    net.model.tensors[state].isVariable = True
    weights = net.normal(4, 4, fan_in=4), net.normal(4, 4, fan_in=4), net.normal(4)
    y = net.op("RNN", net.input, *weights, state, options=schema.RNNOptionsT())
    with pytest.raises(StageError, match="cannot load a fused recurrent layer"):
        opened(net.save(tmp_path / "rnn.tflite", y))


def test_a_page_that_crashed_is_an_error_and_then_opens_again(tmp_path):
    path, x = classifier(tmp_path, "onnx")
    runner = opened(path)
    expected = runner.run([x])
    for process in runner.tab.chromium.renderers():
        os.kill(process, signal.SIGKILL)
    with pytest.raises(StageError, match="crashed"):
        runner.run([x])
    assert np.array_equal(runner.run([x]), expected)


def test_the_page_is_private_and_reaches_nothing_else(tmp_path):
    tab = opened(classifier(tmp_path, "onnx")[0]).tab
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert tab.url.startswith("http://127.0.0.1:")
    policy = direct.open(f"{tab.url}bench.html").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "connect-src 'self';" in policy
    for url in (f"{tab.url.rsplit('/', 2)[0]}/bench.html", f"{tab.url}../bench.html"):
        with pytest.raises(HTTPError, match="404"):
            direct.open(url)
    bare = urllib.request.Request(tab.url)
    bare.selector = "bench.html"  # With no slash before it, nor the secret.
    with pytest.raises(HTTPError, match="404"):
        direct.open(bare)


@pytest.mark.skipif(os.path.exists("/dev/dri"), reason="this machine may have a GPU")
def test_a_backend_that_is_missing_is_an_error(tmp_path):
    path, x = classifier(tmp_path, "litert")
    with pytest.raises(InputError, match="WebGPU was asked for, and this browser finds no GPU"):
        opened(path, backend="webgpu").run([x])


def test_the_browser_looks_up_no_host(tmp_path):
    tab = opened(classifier(tmp_path, "onnx")[0]).tab
    with pytest.raises(StageError, match="ERR_NAME_NOT_RESOLVED"):
        tab.chromium.open(tab.url.replace("127.0.0.1", "localhost"))
