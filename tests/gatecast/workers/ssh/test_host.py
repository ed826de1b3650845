"""`gate.runtime.ssh`, against a real OpenSSH server."""

import gc
import json
import os
import shutil
import threading
import time

import numpy as np
import onnx
import pytest

import gatecast
from benchmarks import planting
from gatecast.config.runtime import RuntimeChoices
from gatecast.measuring import observer
from gatecast.measuring.placement import fingerprint_of, place
from gatecast.monitor import Monitor
from gatecast.system.errors import HaltingError
from gatecast.workers.ssh.link import Link, command_for
from gatecast.workers.workspace import Workspace
from gatecast.workflows.compare import compare
from gatecast_stages.catalog import resolve
from gatecast_stages.errors import InputError, RemoteError
from gatecast_stages.metrics.recordings import Record, read_records
from gatecast_stages.remote import Ssh, arrays, shelves
from tests.gatecast_stages.genai.conftest import made
from tests.support.faulty_models import endless_loop, litert_model, onnx_model, powers_of_one
from tests.support.models import OnnxBuilder, classifier_project, infer
from tests.support.project import passed, stages
from tests.support.sshd import Sshd, outliving

__all__ = ["made"]

X = np.random.default_rng(0).standard_normal((1, 8, 32, 32)).astype(np.float32)


@pytest.fixture(scope="module")
def _sshd(tmp_path_factory):
    yield (server := Sshd(tmp_path_factory.mktemp("sshd")))
    server.kill()
    shutil.rmtree(server.far, ignore_errors=True)


@pytest.fixture
def sshd(_sshd):
    _sshd.start()
    return _sshd


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path, Monitor()) as workspace:
        yield workspace


def placed(workspace, key, format="onnx"):
    return place(workspace, format, RuntimeChoices.checked({"ssh": key}))


def opened(where, path):
    """Opens a model as a search does."""
    reached = where.reached()
    return resolve(reached.runner)(path, reached.settings)


def test_a_runner_runs_there_and_each_model_is_sent_once(project, sshd, workspace, monkeypatch):
    path = onnx_model(project.folder / "it's a net.onnx")
    expected = infer(path, X)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w b", size_threshold=0)
    project.write("private.txt", "not the model's")
    where, sent, send = placed(workspace, sshd.key()), [], Link.send
    where.reached()
    monkeypatch.setattr(Link, "send", lambda *given: (sent.append(set(given[2])), send(*given)))
    runners = [opened(where, path) for _ in range(2)]
    assert sent == [{path.name, "w b"}]
    np.testing.assert_array_equal(runners[0].run([X])[0], expected[0])
    assert len(runners[1].time([X], 3)) == 3
    assert "Gemm" in {layer.type for layer in runners[1].profile([X])}
    assert runners[1].tensors([X])["y"].shape == (1, 10)
    assert not os.listdir(sshd.folder / "home")

    processes = sorted(sshd.started(), key=lambda process: (process.create_time(), process.pid))
    del runners
    gc.collect()
    assert not outliving(processes[-2:])
    where.far[0].close()
    assert not outliving(processes) and not os.listdir(sshd.far / "scratch")


def test_a_slowdown_is_named_across_a_slow_link_that_is_in_no_timing(project, sshd, monkeypatch):
    plain = onnx_model(project.folder / "plain.onnx")
    slow = onnx_model(project.folder / "slow.onnx", powers_of_one)
    asked, ask = [], Link.ask
    monkeypatch.setattr(Link, "ask", lambda *given, **k: asked.append(given[1]) or ask(*given, **k))
    stage = compare(plain, slow, {"runtime": {"ssh": sshd.key("slow-board")}})
    assert stage.failed_checks == ("latency",) and stage.cause.startswith("40 Pow ops")
    assert stage.timings[0].baseline_ms < 20
    assert 4 * asked.count("rounds") < stage.timings[0].rounds
    assert stage.facts["places"][0].startswith("slow-board (")


def test_a_model_that_hangs_there_is_rejected_and_ended(project, sshd, monkeypatch):
    monkeypatch.setattr(observer, "LINK_SECONDS", 0)
    plain = onnx_model(project.folder / "plain.onnx")
    endless = onnx_model(project.folder / "endless.onnx", endless_loop)
    where = {"ssh": sshd.key()}
    stage = compare(
        plain, endless, {"runtime": where, "max_cold_start_s": 0.2, "reproducer": "off"}
    )
    assert stage.failed_checks == ("cold_start",)
    assert not outliving(sshd.started())


def test_a_server_that_dies_in_a_gate_publishes_nothing(project, sshd, monkeypatch):
    config = classifier_project(project, "onnx") + "targets: [onnx]\nretry_delay: 0\n"
    config += f"gate: {json.dumps({'latency': 'warn', 'runtime': {'ssh': sshd.key()}})}"
    time_pair, deaths, orphans = observer.time_pair, [], []

    def dying(*given, **more):
        if deaths and deaths.pop():
            orphans.extend(sshd.started())
            threading.Timer(0.05, sshd.kill).start()
        return time_pair(*given, **more)

    class Restarting(Monitor):
        def note(self, text):
            if text.endswith("Trying again"):
                sshd.start()

    monkeypatch.setattr(observer, "time_pair", dying)
    deaths.append(True)
    (build,) = project.run(config).builds
    assert build.status == "error" and "the connection to board was lost" in build.message
    assert not build.decisive.bad_input and not list(project.out.rglob("model.onnx"))
    assert len(orphans) >= 4 and not outliving(orphans)

    sshd.start()
    deaths.append(True)
    result = project.run(nightly=True, monitor=Restarting())
    manifest = json.loads(passed(result).artifact.with_name("manifest.json").read_text())
    (where,) = manifest["machine"]["places"]
    assert not deaths and where.startswith("board (") and where in result.report.read_text()


@pytest.mark.parametrize(
    ("host", "more", "message"),
    [
        ("stranger", {}, "Host key verification failed.*check the host's key"),
        ("locked", {}, "Permission denied.*needs no prompt"),
        ("board", {"python": "no python; touch $HOME/x"}, "Install Python 3 there"),
        ("board", {"folder": "/dev/null/x"}, "cannot be written there"),
    ],
)
def test_what_another_try_would_not_cure_is_bad_input(sshd, workspace, host, more, message):
    with pytest.raises(InputError, match=message):
        fingerprint_of([placed(workspace, sshd.key(host, **more))])
    assert not os.listdir(sshd.folder / "home")


def test_a_lost_machine_is_no_fault_of_the_model_and_is_reached_again(project, sshd, workspace):
    where = placed(workspace, sshd.key())
    before = fingerprint_of([where])
    runner = opened(where, path := onnx_model(project.folder / "net.onnx"))
    sshd.kill()
    with pytest.raises(RemoteError, match="was lost"):
        runner.run([X])
    with pytest.raises(HaltingError, match="was lost"):
        where.far[0].check_connected()
    with pytest.raises(HaltingError, match="Check that it is up"):
        fingerprint_of([where])
    sshd.start()
    assert fingerprint_of([where]) == before != fingerprint_of([placed(workspace, None)])
    assert opened(where, path).run([X])[0].shape == (1, 10)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("-oProxyCommand=x", "is no ssh destination"),
        ("'-p 2222 board'", "is no ssh destination"),
        ("{host: a, pyhton: b}", 'Did you mean "python"'),
        ("{host: a, formats: [pytorch]}", "no format that can be sent"),
        ("a, android: {benchmark_model: b}", "do not go together"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(project, value, message):
    config = f"model: timm:x\ntargets: [onnx]\ngate:\n  runtime: {{ssh: {value}}}"
    with pytest.raises(InputError, match=f"model.yaml:4: .*{message}"):
        gatecast.load(project.write("model.yaml", config))


def test_the_command_leaves_host_keys_to_the_user_s_config():
    command = command_for(Ssh(host="pi@board", python="~/my env/python"))
    assert command[-3:] == ["--", "pi@board", "'./my env/python' -I -S -c 'exec(input())'"]
    assert "BatchMode=yes" in command and "HostKey" not in str(command)


def test_the_models_that_were_used_longest_ago_make_room(tmp_path, monkeypatch):
    folder = shelves.Shelves(tmp_path)
    for age, name in enumerate("abcd"):
        folder.write(f"models/{name}", "model", 0, 0o600, bytes(1000))
        folder.keep(f"models/{name}")
        os.utime(tmp_path / "models" / name, (0, time.time() - age))
    monkeypatch.setattr(shelves, "MODEL_BYTES", 2500)
    folder.prune(in_use=["models/d"])
    assert sorted(os.listdir(tmp_path / "models")) == ["a", "b", "d"]


def test_the_user_s_own_files_in_that_folder_are_never_removed(tmp_path):
    abandoned = shelves.Shelves(tmp_path).scratch
    own = [tmp_path / name for name in ("models/mine/a.onnx", "code/run.py", "scratch/notes")]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    shelves.Shelves(tmp_path).prune(in_use=[])
    assert all(file.exists() for file in own) and not abandoned.exists()


def test_a_bundle_with_a_file_cut_short_is_replaced(tmp_path):
    folder = shelves.Shelves(tmp_path)
    for _ in range(2):
        assert not folder.has("packages/a")
        folder.write("packages/a", "lib/one.so", 0, 0o600, b"whole")
        folder.keep("packages/a")
        assert folder.has("packages/a")
        (tmp_path / "packages/a/lib/one.so").write_bytes(b"")


@pytest.mark.long
@pytest.mark.parametrize("host", ["board", "slow-board"])
def test_a_slowdown_of_a_quarter_is_caught_and_named(project, sshd, host):
    net = OnnxBuilder(1, 32, 48, 48)
    x = net.conv(net.op("Relu", net.conv(net.input, 32, 64)), 64, 64)
    plain = net.save(project.folder / "plain.onnx", net.head(x, 64), 1, 10)
    _, ratio = planting.slowed(plain, 1.25, slow := project.folder / "slow.onnx")
    gate = {"runtime": {"ssh": sshd.key(host)}, "outputs": "off"}
    stage = compare(plain, slow, gate)
    assert "MatMul" in stage.cause.partition("(")[0]
    assert stage.ratio == pytest.approx(ratio, abs=0.1)
    assert compare(plain, plain, gate).verdict == "pass"


@pytest.mark.long
def test_litert_is_diagnosed_there_and_builds_in_int8(project, sshd):
    runtime = {"ssh": sshd.key(), "delegate": False}
    plain = litert_model(project.folder / "plain.tflite")
    slow = litert_model(project.folder / "slow.tflite", lambda net, x: net.conv(x, 256))
    stage = compare(plain, slow, {"runtime": runtime})
    assert "without XNNPACK" in stage.facts["runtimes"][0]
    assert stage.diagnosis.op_types[0].after.type == "CONV_2D"
    gate = json.dumps({"latency": "warn", "runtime": {"ssh": sshd.key()}})
    passed(
        project.run(classifier_project(project, "litert") + f"targets: [litert-int8]\ngate: {gate}")
    )


@pytest.mark.long
def test_a_search_times_its_candidates_there_and_halts_without_them(project, sshd, monkeypatch):
    net = OnnxBuilder(1, 3, 8, 8)
    loud = np.float32([120, *[1] * 15]).reshape(-1, 1, 1, 1)
    x = net.op("Relu", net.op("Conv", net.input, net.normal(16, 3, 1, 1, fan_in=3) * loud))
    x = net.conv(net.op("Conv", x, 1 / loud, group=16), 16, 16)
    net.save(project.folder / "net.onnx", x, 1, 16, 8, 8)
    project.samples("samples.npy", 24, 3, 8, 8)
    gate = json.dumps({"latency": "warn", "runtime": {"ssh": sshd.key()}})
    config = (
        f"model: net.onnx\ndata: {{calibration: samples.npy}}\ntargets: [onnx-int8]\ngate: {gate}"
    )
    send, tried = Link.send, []

    def sending(link, bundle, files):
        if bundle.startswith("models/") and "/store/scratch/" in str(files):
            tried.append(bundle)
        if len(tried) == 1:
            sshd.kill()
        send(link, bundle, files)

    monkeypatch.setattr(Link, "send", sending)
    (build,) = project.run(config).builds
    assert (build.status, build.stopped_at) == ("error", "quantize") and "was lost" in build.message
    tried.append(None)
    sshd.start()
    quantize = stages(passed(project.run()))["quantize"]
    assert "recover-accuracy" in quantize.repairs and not quantize.cached and tried[2:]


@pytest.mark.long
def test_openvino_builds_there(project, sshd):
    gate = json.dumps({"latency": "warn", "runtime": {"ssh": sshd.key()}})
    result = project.run(classifier_project(project, "onnx") + f"targets: [openvino]\ngate: {gate}")
    passed(result)
    ((where, runtimes),) = result.machine.places.items()
    assert where.startswith("board (") and any("openvino" in name for name in runtimes)


@pytest.mark.long
def test_a_language_model_generates_there(project, sshd, made):
    gate = json.dumps({"latency": "warn", "runtime": {"ssh": sshd.key()}})
    config = f"model: {made}/llama\ndata: {{calibration: {made}/prose.txt}}\ntargets: [genai]\n"
    result = project.run(f"{config}gate: {gate}")
    export = passed(result).stages[0]
    assert export.timings[0].paces[1].tokens_per_second > 1
    assert all(before == after for before, after in export.generations) and export.generations
    far = next(names for where, names in result.machine.places.items() if "SSH" in where)
    assert far[0].startswith("onnxruntime-genai")


@pytest.mark.long
def test_best_tries_all_its_entrants_there(project, sshd):
    gate = json.dumps({"runtime": {"ssh": sshd.key()}, "repair": False, "reproducer": "off"})
    config = f"targets: [best: {{among: onnx}}]\ngate: {gate}"
    result = project.run(classifier_project(project, "onnx") + config)
    candidates = passed(result).candidates
    assert {one.target for one in candidates} == {"source", "onnx", "onnx-dynamic", "onnx-int8"}
    assert candidates[0].ratio and not [one for one in candidates if one.status == "error"]
    (where,) = result.machine.places
    assert where.startswith("board (")


def test_a_transcript_from_the_other_machine_can_be_recorded(tmp_path):
    received = arrays.unpack(arrays.pack([np.array(["a good film"])]))
    with (path := tmp_path / "outputs").open("wb") as file:
        Record(received, None, 0).write(file)
    assert [record.outputs[0].tolist() for record in read_records(path)] == [["a good film"]]
