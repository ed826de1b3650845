"""Models with a state run over consecutive frames, and those for waveforms read WAV files."""

import json
import subprocess
import wave

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gatecast.engine.state import likely_state, state_places
from gatecast.monitor import Monitor
from gatecast.system.home import home
from gatecast.workers.toolchains import Toolchain
from gatecast.workflows.compare import compare
from gatecast.workflows.init import starter_config
from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import InputError
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.onnx.model import describe
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.quantization.recovery.judge import Judge
from gatecast_stages.samples import prepared
from gatecast_stages.samples.stream import Samples
from tests.support.project import passed

HEAD = '<ir_version: 9, opset_import: ["" : 17]>'
GRU = """g (float[1, 1, 8] x, float[1, 1, 16] h) => (float[1, 1, 4] y, float[1, 1, 16] hn) {
    all, next = GRU <hidden_size = 16> (x, w, r, b, , h)
    hn = Mul(next, keep)
    y = MatMul(hn, head)
}"""
METER = """g (float[1, ?] sound, float[1, 1] level, int64 sr)
=> (float[1, 1] y, float[1, 1] levelN) {
    mean = ReduceMean <axes = [1]> (sound)
    levelN = Add(level, mean)
    rate = Cast <to = 1> (sr)
    y = Mul(levelN, rate)
}"""
STEREO = "g (float[n, 2, 400] sound) => (float[n, 2, 400] y) { y = Neg(sound) }"


def save(path, text, **weights):
    model = onnx.parser.parse_model(HEAD + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(w), n) for n, w in weights.items()
    )
    onnx.save(model, path)
    return path


def gru(path, keep=1.0):
    """Its update gate is nearly shut, so it remembers for some hundred frames."""
    normal, bias = np.random.default_rng(0).standard_normal, np.zeros((1, 96))
    bias[0, :16] = 5
    weights = {"w": normal((1, 48, 8)) / 4, "r": normal((1, 48, 16)) / 20, "head": normal((16, 4))}
    return save(path, GRU, b=bias, keep=keep, **weights)


def frames(count=600):
    random = np.random.default_rng(1)
    slow = random.standard_normal((count // 100, 1, 1, 8)).repeat(100, axis=0)
    return np.float32(slow + random.standard_normal((count, 1, 1, 8)) / 4)


def test_an_evident_state_is_fed_back_unasked_when_a_model_is_quantized(project):
    """This recall is so long that rounding it to eight bits shows only over a stream."""
    source = gru(project.folder / "gru.onnx", keep=np.full((1, 1, 16), 1.0))
    runner, states = OnnxRunner(source, RuntimeSettings()), [np.zeros((1, 1, 16), np.float32)]
    for frame in (recorded := frames())[:-1]:
        states.append(runner.run([frame, states[-1]])[1])
    np.savez(project.folder / "calls.npz", x=recorded, h=states)
    config = "model: gru.onnx\ndata: {calibration: calls.npz}\nstages: [calibrate, quantize]\n"
    config += "gate: {latency: off, repair: false, reproducer: off}\n"
    errors = []
    for said in ("", "state: {}"):
        (build,) = project.run(config + said).builds
        errors.append([build.decisive.fidelity["outputs"][n]["sqnr_db"] for n in ("y", "hn")])
        assert any("`state: {hn: h}`" in text for text in build.warnings) == (not said)
    assert errors[0][0] < errors[1][0] - 6
    assert errors[0][1] > errors[0][0] + 3  # The state itself is judged on the recorded calls.


def write_wav(path, values, rate):
    path.parent.mkdir(exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((values.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(np.int16(values * 32768).tobytes())


def prepared_sets(inputs):
    folders = [path.parent for path in home().glob("store/objects/*/arrays.bin")]
    return [[(p.stream, prepared.read(f, p, inputs)) for p in prepared.places(f)] for f in folders]


def test_an_error_that_one_step_hides_fails_the_stream(project):
    exact, leaky = gru(project.folder / "a.onnx"), gru(project.folder / "b.onnx", keep=0.999)
    states = np.float32(np.random.default_rng(2).standard_normal((600, 1, 1, 16)))
    np.savez(data := project.folder / "steps.npz", x=frames(), h=states)
    assert compare(exact, leaky, {"latency": "off"}, data).verdict == "pass"
    np.savez(data, x=frames())
    stream = compare(exact, leaky, {"latency": "off"}, data, ["state.hn=h"])
    assert stream.verdict == "fail"
    assert 'output "y"' in stream.failures["outputs"] and "hn" not in stream.failures["outputs"]


def test_the_search_for_accuracy_sees_what_piles_up(tmp_path):
    exact, leaky = gru(tmp_path / "a.onnx"), gru(tmp_path / "b.onnx", keep=0.99)
    states = np.float32(np.random.default_rng(2).standard_normal((600, 1, 1, 16)))
    np.savez(data := tmp_path / "steps.npz", x=frames(), h=states)
    model, losses = describe(exact), []
    for state in ({}, {1: 1}):
        feed = Feed(inputs=model.signature.inputs, path=data, streams=bool(state), state=state)
        standard = Standard(model, feed, OutputBudgets(), all_kinds())
        judge = Judge(OnnxRunner, exact, standard, Samples(feed).for_search(30))
        editor = resolve(format_named("onnx").editor)(exact)
        list(judge.observe(editor, tmp_path / "probed.onnx", [], slice(None), lambda *_: None))
        losses.append(judge.loss(OnnxRunner(leaky, RuntimeSettings()), model.signature, 300))
    assert losses[0] < 1 < losses[1]


def test_nan_in_a_state_is_named(project):
    exact, broken = gru(project.folder / "a.onnx"), gru(project.folder / "b.onnx", keep=np.nan)
    result = compare(exact, broken, {"latency": "off"}, None, ["state.hn=h"])
    assert 'output "hn" has NaN' in result.failures["outputs"]


def test_each_wav_file_is_a_stream_from_zeros(project):
    save(project.folder / "meter.onnx", METER)
    write_wav(project.folder / "clips/a.wav", np.full((400, 1), 0.25), 8000)
    write_wav(project.folder / "clips/b.wav", np.full((300, 2), [0.25, 0.75]), 8000)
    data = {"calibration": "clips", "audio": {"rate": 8000, "frame": 128, "hop": 100}}
    keys = {"model": "meter.onnx", "state": {"levelN": "level"}, "gate": {"latency": "off"}}
    build = passed(project.run(json.dumps(keys | {"data": data, "stages": ["verify", "package"]})))
    levels = [[(n, a[1].item(), a[2].item()) for n, a in s] for s in prepared_sets(3)]
    assert [
        (n, level, 8000) for n, level in [(1, 0), (1, 0.25), (1, 0.5), (2, 0), (2, 0.5)]
    ] in levels
    manifest = json.loads(build.artifact.with_name("manifest.json").read_text())
    assert (manifest["state"], manifest["audio"]["rate"]) == ({"levelN": "level"}, 8000)
    assert "inputs['level'] = outputs[1]" in build.artifact.with_name("usage.py").read_text()


def test_sound_is_resampled_and_cut_to_the_input(project):
    save(project.folder / "stereo.onnx", STEREO)
    write_wav(project.folder / "a.wav", np.full((2500, 2), [0.25, -0.5]), 16000)
    config = (
        "{model: stereo.onnx, stages: [verify], gate: {latency: 'off'}, data: {calibration: a.wav}}"
    )
    assert "audio: RATE" in project.run(config).builds[0].message
    passed(project.run(None, "data.audio=8000"))
    (windows,) = prepared_sets(1)
    assert len(windows) == 3
    assert windows[1][1][0][0, :, 200] == pytest.approx([0.25, -0.5], abs=1e-3)


@pytest.mark.parametrize("streams", [1, 6])
def test_the_gate_and_the_search_get_different_consecutive_frames(tmp_path, streams):
    ids = np.arange(streams).repeat(600 // streams)
    np.savez(path := tmp_path / "x.npz", x=np.arange(600.0)[:, None], stream=ids)
    specs = tuple(TensorSpec(name=name, dtype="float32", shape=(1,)) for name in "xh")
    samples = Samples(Feed(inputs=specs, path=path, streams=True, state={1: 1}))
    gate, search = samples.held_aside(20), samples.frames_for_search(20)
    numbers = [[int(entry.load()[0].item()) for entry in half] for half in (gate, search)]
    alone = {entry.load()[0].item() for entry in samples.for_search(50)}
    assert len(gate) == 200 and not set(numbers[0]) & {*numbers[1], *alone}
    for half, own in zip((gate, search), numbers, strict=True):
        assert sum(not entry.follows for entry in half) == min(streams, 3)
        assert all(own[n] == own[n - 1] + 1 for n, entry in enumerate(half) if entry.follows)


def test_init_proposes_the_state_and_the_kind_of_data(project):
    config = starter_config(str(save(project.folder / "meter.onnx", METER)), Monitor())
    assert "# state: {levelN: level}" in config and "audio: {rate: HZ}" in config
    ranker = (
        "g (int64[n, t] input_ids) => (int64[n, 1] s) { s = ReduceMax <axes = [1]> (input_ids) }"
    )
    config = starter_config(str(save(project.folder / "ranker.onnx", ranker)), Monitor())
    assert "query and passage" in config and "state" not in config.split("inputs:")[1]


def signature(inputs, outputs):
    sides = (
        [TensorSpec(name=n, dtype="float32", shape=s) for n, s in side.items()]
        for side in (inputs, outputs)
    )
    return Signature(**dict(zip(("inputs", "outputs"), sides, strict=True)))


def test_pairs_are_proposed_by_name_and_shape_and_checked():
    lstm = signature(
        {"x": (1, 8), "h": (1, 8), "c": (1, 8)}, {"y": (1, 8), "cn": (1, 8), "hn": (1, 8)}
    )
    assert likely_state(lstm) == {"hn": "h", "cn": "c"}
    assert (
        likely_state(signature({"a": (1, 3, 8, 8), "b": (1, 3, 8, 8)}, {"y": (1, 3, 8, 8)})) == {}
    )
    with pytest.raises(InputError, match="OUTPUT: INPUT"):
        state_places(lstm, {"h": "hn"})
    with pytest.raises(InputError, match="does not fit"):
        state_places(signature({"x": (1, 8), "h": (1, 4)}, {"y": (1, 8)}), {"y": "h"})


ACCUMULATORS = """
import tensorflow as tf

class Accumulator(tf.Module):
    def __init__(self, keep):
        self.total, self.keep = tf.Variable(tf.zeros([1, 8])), keep

    @tf.function(input_signature=[tf.TensorSpec([1, 8], name="x")])
    def step(self, x):
        return {"y": self.total.assign(self.total * self.keep + x) * 2}

for name, keep in {"exact": 0.99, "leaky": 0.98}.items():
    model = Accumulator(keep)
    tf.saved_model.save(model, name, model.step)
    open(f"{name}.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model(name).convert())
"""


@pytest.mark.long
def test_a_model_that_keeps_its_state_inside_runs_over_streams(project):
    (toolchain := Toolchain("tensorflow")).install(print)
    subprocess.run([toolchain.python, "-c", ACCUMULATORS], cwd=project.folder, check=True)
    for suffix in ("", ".tflite"):
        exact, leaky = (project.folder / f"{name}{suffix}" for name in ("exact", "leaky"))
        assert compare(exact, exact, {"latency": "warn"}).verdict == "pass"
        assert "outputs" in compare(exact, leaky, {"latency": "off"}).failures
    build = passed(project.run("{model: exact, targets: [litert], gate: {latency: warn}}"))
    assert json.loads(build.artifact.with_name("manifest.json").read_text())["state"] == "internal"


def test_streams_of_one_frame_cannot_judge_a_state(project):
    gru(project.folder / "gru.onnx")
    project.write(
        "own.py",
        """
        import numpy as np
        def frames(length):
            for n in range(40):
                yield {"x": np.full((1, 1, 8), n / 40, "float32"), "stream": n // length}
        def single(): return frames(1)
        def long(): return frames(20)
        """,
    )
    config = "{model: gru.onnx, state: {hn: h}, stages: [verify], gate: {latency: 'off'}}"
    (build,) = project.run(config, "data.calibration=python:own.py:single").builds
    assert build.status == "error" and "only one frame" in build.message
    build = passed(project.run(config, "data.calibration=python:own.py:long"))
    assert build.stages[-1].fidelity["samples"] == 20
