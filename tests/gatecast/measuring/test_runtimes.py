"""`gate.runtime`: the same gate on other runtimes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import gatecast
from gatecast.config.runtime import RuntimeChoices
from gatecast.measuring.placement import fingerprint_of, left_behind, place
from gatecast.monitor import Monitor
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast.workflows.compare import compare
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.litert.runtimes import benchmark_output
from gatecast_stages.litert.runtimes.android import AndroidRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.tensorflow.runtimes import wire
from tests.support.faulty_models import hard_swishes, litert_model, onnx_model, powers_of_one
from tests.support.models import LiteRtBuilder
from tests.support.project import passed


@pytest.fixture
def phone(project, monkeypatch):
    script = Path(__file__).with_name("mock_adb.py")
    project.write("bin/adb", f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"').chmod(0o755)
    (device := project.folder / "device").mkdir()
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MOCK_DEVICE", str(device))
    return {"benchmark_model": str(project.write("benchmark_model", "a binary")), "serial": "phone"}


def test_a_device_gives_the_timings_and_this_machine_the_outputs(project, phone):
    small = litert_model(project.folder / "small.tflite", batch=None)
    large = litert_model(project.folder / "large.tflite", hard_swishes, batch=None)
    runtime = {"android": phone | {"flags": ["--use_gpu=true; echo"]}, "delegate": False}
    stage = compare(small, large, {"runtime": runtime, "threads": 2, "dims": {"batch": 3}})
    assert set(stage.failed_checks) == {"latency", "outputs"}
    assert stage.ratio == pytest.approx(large.stat().st_size / small.stat().st_size)
    assert stage.facts["runtimes"][0] == "benchmark_model on Mock Phone 15"
    assert stage.checks[-1].candidate == pytest.approx(8 * 2**20 / 1e6)
    flags = json.loads((project.folder / "device" / "flags.json").read_text())
    assert (flags["num_threads"], flags["use_xnnpack"]) == ("2", "false")
    assert (flags["input_layer"], flags["input_layer_shape"]) == ("input0", "3,32,32,16")
    assert flags["use_gpu"] == "true; echo"

    with pytest.raises(InputError, match="device 'tablet' not found"):
        compare(small, large, {"runtime": {"android": phone | {"serial": "tablet"}}})


def test_a_format_that_cannot_go_to_the_device_says_so(project, phone):
    model = onnx_model(project.folder / "net.onnx")
    gate = {"latency": "off", "runtime": {"android": phone}}
    build = passed(project.run(f"model: net.onnx\ntargets: [onnx]\ngate: {json.dumps(gate)}"))
    said = "gate.runtime.android runs no ONNX models, so the model was measured on this machine"
    assert said in build.warnings and said in compare(model, model, gate).facts["warnings"]
    assert not left_behind("litert", RuntimeChoices.checked({"android": phone}))
    assert not left_behind("litert", RuntimeChoices.checked({"onnxruntime": "1.18.1"}))


def on_the_phone(path, phone, **options):
    return AndroidRunner(path, RuntimeSettings(options={"android": phone, **options}))


def table_lookup(path):
    net = LiteRtBuilder(1, 4)
    net.model.tensors[net.input].type = schema.TensorType.INT32
    net.model.tensors[net.input].name = b"serving_default_ids:0"
    rows = net.op("GATHER", net.normal(3, 8), net.input, shape=(1, 4, 8))
    return net.save(path, rows), np.array([[2, 0, 1, 2]], np.int32)


def test_a_device_is_sent_the_sample_itself(project, phone):
    model, ids = table_lookup(project.folder / "net.tflite")
    on_the_phone(model, phone).time([ids], 1)
    flags = json.loads((project.folder / "device" / "flags.json").read_text())
    name, file = flags["input_layer_value_files"].split(":")
    assert (name, flags["input_layer_shape"]) == (flags["input_layer"], "1,4")
    assert (project.folder / "device" / Path(file).name).read_bytes() == ids.tobytes()


def test_the_newer_tool_is_read_and_is_not_trusted_with_what_it_ignores(project, phone):
    Path(phone["benchmark_model"]).write_text("the newer one")
    model = litert_model(project.folder / "net.tflite", batch=None)
    x, seconds = np.zeros((1, 32, 32, 16), np.float32), model.stat().st_size / 1e6
    loaded = on_the_phone(model, phone).cold_start(0, [x])
    assert loaded.seconds == pytest.approx(0.002 + 2 * seconds, abs=1e-5)
    assert loaded.peak_bytes == 8 * 2**20
    assert on_the_phone(model, phone).time([x], 1) == [pytest.approx(seconds)]
    lookup, ids = table_lookup(project.folder / "lookup.tflite")
    for runner, sample, message in (
        (on_the_phone(lookup, phone), ids, "random integers up to 99"),
        (on_the_phone(model, phone), x.repeat(2, 0), r"in place of \[2, 32, 32, 16\]"),
        (on_the_phone(model, phone, delegate=False), x, "does not know --use_xnnpack"),
        (on_the_phone(model, phone | {"flags": ["--use_gpu=true"]}), x, "did not apply a delegate"),
    ):
        with pytest.raises(InputError, match=message):
            runner.time([sample], 1)


def test_a_device_s_timings_are_filed_under_its_system(tmp_path, phone, monkeypatch):
    with Workspace(tmp_path, Monitor()) as workspace:
        where = place(workspace, "litert", RuntimeChoices.checked({"android": phone}))
    before = fingerprint_of([where])
    monkeypatch.setenv("MOCK_BUILD", "mock/16")
    assert before and fingerprint_of([where]) not in (before, None)


def test_a_device_whose_delegate_takes_no_op_gives_no_timings(project, phone):
    model = litert_model(project.folder / "net.tflite")
    with pytest.raises(InputError, match="the NNAPI delegate took no op"):
        compare(model, model, {"runtime": {"android": phone | {"flags": ["--use_nnapi=true"]}}})


def test_each_delegate_that_was_asked_for_has_to_be_applied():
    def applied(name, how="completely"):
        return f"Explicitly applied {name} delegate, and the model graph will be {how} executed"

    benchmark_output.check_delegates("", ["--use_gpu=false", "--gpu_backend=cl"])
    spare = "Though XNNPACK delegate is explicitly applied, the model graph will not be executed"
    benchmark_output.check_delegates(f"{applied('GPU', 'partially')}\n{spare}", ["--use_gpu=true"])
    with pytest.raises(InputError, match="did not apply a delegate for --use_hexagon=true"):
        benchmark_output.check_delegates(applied("XNNPACK"), ["--use_hexagon=true"])
    with pytest.raises(InputError, match="the XNNPACK delegate took no op"):
        benchmark_output.check_delegates(spare, ["--use_xnnpack=true"])


def test_a_provider_that_takes_no_op_is_not_reported_as_having_run(project):
    """Every build of ONNX Runtime has this provider, which has no kernel for a standard op."""
    model = onnx_model(project.folder / "net.onnx")
    with pytest.raises(InputError, match="AzureExecutionProvider took no op"):
        compare(model, model, {"runtime": {"provider": "AzureExecutionProvider"}})


def test_benchmark_model_s_older_wording_and_large_numbers_are_read():
    found = benchmark_output.parse(
        "Inference timings in us: Init: 512, First inference: 1500000, Warmup (avg): 1.4e+06, "
        "Inference (avg): 1.25e+06\nPeak memory footprint (MB): init=1.5 overall=2"
    )
    assert found == benchmark_output.Benchmark(0.000512, 1.5, 1.25, 2 * 2**20)
    with pytest.raises(StageError, match="Failed to allocate"):
        benchmark_output.parse("ERROR: Failed to allocate tensors!")


def test_litert_runs_without_its_delegate(project):
    model = litert_model(project.folder / "net.tflite")
    stages = [
        compare(model, model, {"latency": "off", "runtime": {"delegate": on}})
        for on in (True, False)
    ]
    assert [stage.execution.partitions for stage in stages] == [1, 0]
    assert "without XNNPACK" in stages[1].facts["runtimes"][0]


def test_each_key_moves_its_own_format_alone(tmp_path):
    runtime = RuntimeChoices.checked({"onnxruntime": "1.17", "provider": "CUDAExecutionProvider"})
    with Workspace(tmp_path, Monitor()) as workspace:
        wanted = ("onnxruntime-gpu[cuda,cudnn]==1.17.*", "onnx", "numpy<2")
        assert place(workspace, "onnx", runtime).toolchain.requirements == wanted
        assert place(workspace, "litert", runtime) == place(workspace, "litert", RuntimeChoices())
        assert "mediapipe" not in str(place(workspace, "litert", RuntimeChoices()))
        with pytest.raises(InputError, match="is not a file"):
            place(
                workspace,
                "saved-model",
                RuntimeChoices.checked({"libtensorflow": "libtensorflow.so"}),
            )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("{litert: '1.4', mediapipe: image-embedder}", "litert and mediapipe do not go together"),
        ("{mediapipe: image-embedder, delegate: false}", "delegate and mediapipe do not go"),
        ("{tensorflow: '2.16', libtensorflow: a.so}", "tensorflow and libtensorflow do not go"),
        ("{andriod: {}}", 'unknown key "andriod". Did you mean "android"'),
        ("{android: {serial: a}}", '"benchmark_model" is missing'),
        ("{onnxruntime: 1.20}", "write a version in quotes"),
        ("gpu", "runtime needs keys and values"),
    ],
)
def test_a_bad_key_is_refused_with_its_line(project, keys, message):
    config = f"model: timm:x\ntargets: [onnx]\ngate:\n  runtime: {keys}"
    with pytest.raises(InputError, match=f"model.yaml:4: {message}"):
        gatecast.load(project.write("model.yaml", config))


def test_protocol_buffer_integers_come_back():
    assert wire.fields(wire.integers({2: 300, 17: 1})) == {2: [300], 17: [1]}


def saved_models(folder):
    (toolchain := Toolchain("tensorflow")).install(print)
    script = Path(__file__).parents[3] / "benchmarks" / "tensorflow_slowdowns.py"
    paths = [folder / name for name in ("plain", "log_gamma")]
    subprocess.run([toolchain.python, "-P", script, *(f"{p.name}={p}" for p in paths)], check=True)
    return paths


def test_a_shared_library_is_called_through_the_c_api(project):
    plain, slow = saved_models(project.folder)
    library = next(Toolchain("tensorflow").folder.rglob("libtensorflow_cc.so*"))
    stage = compare(plain, slow, {"runtime": {"libtensorflow": str(library)}})
    assert stage.facts["runtimes"][0].startswith("libtensorflow 2.")
    assert stage.failures["latency"].startswith("3 Lgamma ops are new")
    assert stage.fidelity["outputs"]["y"]["finite"]
    assert stage.fidelity["outputs"]["y"]["max_error"] > 0


@pytest.mark.long
def test_other_versions_are_installed_and_used(project):
    plain = onnx_model(project.folder / "plain.onnx")
    slow = onnx_model(project.folder / "slow.onnx", powers_of_one)
    stage = compare(plain, slow, {"runtime": {"onnxruntime": "1.18.1"}})
    assert stage.facts["runtimes"][0] == "onnxruntime 1.18.1"
    assert stage.cause.startswith("40 Pow ops")
    plain = litert_model(project.folder / "plain.tflite")
    stage = compare(plain, plain, {"latency": "warn", "runtime": {"litert": "1.4.0"}})
    assert (stage.verdict, stage.facts["runtimes"][0]) == ("pass", "litert 1.4.0")


@pytest.mark.long
def test_another_tensorflow_is_installed_and_used(project):
    stage = compare(*saved_models(project.folder), {"runtime": {"tensorflow": "2.16.2"}})
    assert stage.facts["runtimes"][0] == "tensorflow 2.16.2"
    assert stage.cause.startswith("3 Lgamma ops")


@pytest.mark.long
@pytest.mark.parametrize("task", ["image-classifier", "image-embedder"])
def test_mediapipe_times_a_task_with_the_network_cut_off(project, task):
    if subprocess.run(["sh", "-c", "unshare -rn true"]).returncode:
        pytest.skip("MediaPipe sends usage metrics, and the network cannot be cut off here")
    Toolchain("runtimes").install(print)
    with Workspace(project.folder, Monitor()) as workspace:
        place(workspace, "litert", RuntimeChoices(mediapipe=task)).toolchain.install(print)
    paths = []
    for depth in (1, 30):
        net = LiteRtBuilder(1, 32, 32, 3)
        net.model.tensors[net.input].type = schema.TensorType.UINT8
        x = net.op("CAST", net.input)
        for _ in range(depth):
            x = net.conv(x, 64, relu=True)
        paths.append(net.save(project.folder / f"{depth}.tflite", net.head(x)))
    command = ["unshare", "-rn", sys.executable, "-m", "gatecast", "compare", *paths, "--json"]
    done = subprocess.run(
        [*command, "--set", f"gate.runtime.mediapipe={task}"], capture_output=True, text=True
    )
    assert done.returncode == 3, done.stderr
    stage = json.loads(done.stdout)
    assert stage["facts"]["runtimes"][0].startswith("mediapipe 1.5")
    assert stage["cause"].startswith("30 CONV_2D ops run in place of 1"), stage["cause"]
