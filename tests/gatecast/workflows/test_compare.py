import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from gatecast.reporting import pull_request
from gatecast.result import StageResult
from gatecast.workflows.compare import compare
from gatecast_stages.errors import InputError
from tests.support.clock import time_every_pair_at
from tests.support.faulty_models import endless_loop, onnx_model, powers_of_one
from tests.support.models import LiteRtBuilder, OnnxBuilder, classifier_project
from tests.support.project import passed

ANY_SPEED = {"latency": "warn"}


@pytest.fixture
def plain(tmp_path):
    return onnx_model(tmp_path / "plain.onnx")


@pytest.mark.long
def test_a_slowdown_is_rejected_explained_and_reproduced(project, plain):
    onnx_model(project.folder / "slow.onnx", powers_of_one)
    files = ("--markdown", "out/gate.md", "--junit", "out/gate.xml")
    done = project.cli("compare", "plain.onnx", "slow.onnx", "--json", *files)
    assert done.returncode == 3, done.stderr
    stage = json.loads(done.stdout)
    assert stage["failed_checks"] == ["latency"]
    assert stage["cause"].startswith("40 Pow ops are new")
    assert stage["diagnosis"]["op_types"][0]["after"]["type"] == "Pow"
    assert stage["timings"][0]["candidate_p95_ms"] >= stage["latency_ms"]
    assert "| 40 Pow |" in (project.folder / "out/gate.md").read_text()
    suite = ElementTree.parse(project.folder / "out/gate.xml").find("testsuite")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["latency"]

    folder = Path(stage["diagnosis"]["reproducer"])
    assert "onnxruntime==" in (folder / "requirements.txt").read_text()
    assert not list(folder.glob("*.npz"))
    script = folder / "reproduce.py"
    assert "gatecast" not in script.read_text()
    assert str(project.folder) not in (folder / "case.json").read_text()
    printed = subprocess.check_output([sys.executable, "-I", script], text=True)
    assert float(printed.split("ratio: ")[1].split()[0]) > 2


def test_a_rejection_reaches_the_files_of_a_pull_request(project, plain):
    files = ("--markdown", "out/gate.md", "--junit", "out/gate.xml")
    budget = ("--set", "gate.latency=off", "--set", "gate.max_size_mb=0.001")
    done = project.cli("compare", "plain.onnx", "plain.onnx", "--json", *files, *budget)
    assert (done.returncode, json.loads(done.stdout)["failed_checks"]) == (3, ["size"])
    assert "a budget of 0.001 MB" in (project.folder / "out/gate.md").read_text().replace("\\", "")
    suite = ElementTree.parse(project.folder / "out/gate.xml").find("testsuite")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["size"]


def test_a_wrong_weight_is_traced_to_its_layer(project, plain):
    model = onnx.load(plain)
    weights = next(t for t in model.graph.initializer if t.name == model.graph.node[2].input[1])
    weights.CopyFrom(
        onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weights), weights.name)
    )
    onnx.save(model, wrong := project.folder / "wrong.onnx")
    samples = project.samples("samples.npy", 4, 8, 32, 32)
    gate = {"latency": "off", "reproducer": "with-data"}
    stage = compare(plain, wrong, gate, project.folder / "samples.npy")
    assert stage.failed_checks == ("outputs",)
    assert 'Most is lost in "conv2" (Conv' in stage.cause
    assert [e.lost_db for e in stage.diagnosis.layer_errors[:2]] == [0, 0]
    np.testing.assert_array_equal(
        np.load(stage.diagnosis.reproducer / "after.npz")["arr_0"], samples[:1]
    )


def test_a_model_that_hangs_is_stopped_soon_after_its_budget(project, plain):
    hanging = onnx_model(project.folder / "hanging.onnx", endless_loop)
    stage = compare(plain, hanging, {"max_cold_start_s": 0.5})
    assert (stage.verdict, stage.failed_checks) == ("fail", ("cold_start",))
    assert "may take 0.5 s: it was stopped after 2 s" in stage.cause


def test_absolute_budgets_and_a_thread_sweep(plain, monkeypatch):
    time_every_pair_at(monkeypatch, 1)
    tiny = {"max_latency_ms": 1e-4, "max_size_mb": 1e-3, "max_memory_mb": 1e-3}
    stage = compare(plain, plain, {"threads": [1, 2], "max_ratio": 100, **tiny})
    assert set(stage.failed_checks) == {"latency", "size", "memory"}
    assert [timing.threads for timing in stage.timings] == [1, 2]
    assert "and a budget of 0.001 MB" in stage.failures["size"]


def test_peak_memory_is_the_model_s_own(project, plain):
    def hungry(net, x):
        tiled = net.op("Tile", x, np.array([1, 1, 64, 64]))
        return net.op("Atan", tiled)

    large = onnx_model(project.folder / "hungry.onnx", hungry)
    stage = compare(plain, large, {"latency": "off", "outputs": "off"})
    memory = next(check for check in stage.checks if check.name == "memory")
    tensor_mb = 8 * 2048 * 2048 * 4 / 1e6
    assert tensor_mb < memory.candidate - memory.baseline + 5 < 3 * tensor_mb


def test_formats_are_compared_by_position_and_across_layouts(project):
    first, second = OnnxBuilder(1, 3, 8, 8), LiteRtBuilder(1, 8, 8, 3)
    one = first.save(project.folder / "a.onnx", first.op("Abs", first.input), 1, 3, 8, 8)
    other = second.save(project.folder / "b.tflite", second.op("ABS", second.input))
    stage = compare(one, other, ANY_SPEED)
    assert stage.verdict == "pass"
    assert stage.fidelity["outputs"]["y"]["max_error"] == 0


def test_unlike_signatures_fail_unless_only_speed_is_asked(project, plain):
    other = onnx_model(project.folder / "other.onnx", batch="n")
    assert compare(plain, other, ANY_SPEED).failed_checks == ("signature",)
    stage = compare(plain, other, {**ANY_SPEED, "outputs": "off"})
    assert stage.verdict == "pass"
    assert "inputs of its own" in stage.facts["warnings"][-1]


def two_outputs(path, first, second):
    nodes = [
        onnx.helper.make_node(op, ["x"], [name]) for op, name in (("Abs", first), ("Neg", second))
    ]
    x, *outputs = (onnx.helper.make_tensor_value_info(n, 1, [1, 8]) for n in ("x", first, second))
    graph = onnx.helper.make_graph(nodes, "net", [x], outputs)
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def test_other_names_are_measured_and_fail_only_the_signature(project):
    one, renamed, swapped = (
        two_outputs(project.folder / f"{n}.onnx", *n) for n in ("ab", "cd", "ba")
    )
    stage = compare(one, renamed, ANY_SPEED)
    assert stage.failed_checks == ("signature",)
    assert stage.ratio
    assert stage.fidelity["outputs"]["d"]["max_error"] == 0
    options = ("--signature", "off", "--set", "gate.latency=off")
    assert project.cli("compare", "ab.onnx", "cd.onnx", *options).returncode == 0
    assert compare(one, swapped, ANY_SPEED, same_signature=False).failed_checks == ("signature",)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_quantized_ports_are_compared_as_the_numbers_that_they_stand_for(project, format):
    start = f"{classifier_project(project, format)}gate: {{latency: off, repair: false}}\n"
    signed, unsigned = (
        passed(project.run(f"{start}name: {io}\ntargets: [{format}-int8: {{io: {io}}}]")).artifact
        for io in ("int8", "uint8")
    )
    (source,) = project.folder.glob(f"*{signed.suffix}")
    for pair in ((source, signed), (signed, unsigned)):
        stage = compare(*pair, {"latency": "off", "reproducer": "off"})
        assert stage.failed_checks == ("signature",)
        (output,) = stage.fidelity["outputs"].values()
        assert output["sqnr_db"] > 20


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_four_bit_weights_do_not_pass_on_generated_inputs(project, format):
    start = f"{classifier_project(project, format)}gate: {{latency: off, outputs: off}}\n"
    coarse = passed(project.run(f"{start}targets: [{format}-weight-only: {{weights: int4}}]"))
    pair = (*project.folder.glob(f"*{coarse.artifact.suffix}"), coarse.artifact)
    gate = {"latency": "off", "tolerance": 100}
    with pytest.raises(InputError, match="only real samples can show"):
        compare(*pair, gate)
    assert compare(*pair, gate, project.folder / "samples.npy").verdict == "pass"


def test_a_zero_point_does_not_hide_a_wrong_answer(project):
    def model(name, *ops):
        net = OnnxBuilder(1, 100)
        x = net.op("Mul", net.input, np.float32(20))
        for op in (*ops, "Softmax"):
            x = net.op(op, x)
        x = net.op("QuantizeLinear", x, np.float32(1 / 256), np.int8(-128))
        proto = onnx.load(path := net.save(project.folder / name, x, 1, 100))
        proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT8
        onnx.save(proto, path)
        return path

    gate = {"latency": "off", "min_cosine": 0.9}  # As integers, their cosine is over 0.95.
    stage = compare(model("right.onnx"), model("wrong.onnx", "Neg"), gate)
    assert "has 100% of the confident answers changed" in stage.failures["outputs"]


def test_a_baseline_that_does_not_run_is_bad_input(project):
    net = OnnxBuilder(1, 8)
    index = net.op("Cast", net.op("Add", net.input, np.float32(99)), to=onnx.TensorProto.INT64)
    gathered = net.op("Gather", np.ones(2, np.float32), index)
    broken = net.save(project.folder / "broken.onnx", gathered, 1, 8)
    with pytest.raises(InputError, match=r"the baseline, .*broken.onnx, does not run"):
        compare(broken, broken)


@pytest.mark.parametrize(
    ("name", "gate", "message"),
    [
        ("missing.onnx", {}, "missing.onnx does not exist"),
        ("cut.onnx", {}, "cut.onnx is cut short"),
        ("plain.onnx", {"max_ratio": -1}, "--max-ratio"),
        ("plain.onnx", {"runtime": {"onnxruntime": 1.2}}, "version in quotes"),
        ("plain.onnx", {"runtime": {"provider": "CPUExecutionProvidr"}}, "Did you mean"),
    ],
)
def test_bad_input_is_named(project, plain, name, gate, message):
    (project.folder / "cut.onnx").write_bytes(plain.read_bytes()[:999])
    with pytest.raises(InputError, match=message):
        compare(plain, project.folder / name, gate)


def test_a_name_from_a_model_stays_text():
    cause = 'output "<img src=x>|[a](b)\x01 @all http://x" differs'
    stage = StageResult(
        id="compare",
        verdict="fail",
        cause=cause,
        failed_checks=("outputs",),
        failures={"outputs": cause},
    )
    assert r"\<img src=x\>\|\[a\](b)" in pull_request.markdown(stage, "a", "b")
    assert "@<!-- -->all http:<!-- -->//x" in pull_request.markdown(stage, "a", "b")
    failure = ElementTree.fromstring(pull_request.junit(stage, "a", "b")).find(".//failure")
    assert failure.get("message") == cause.replace("\x01", "?")
