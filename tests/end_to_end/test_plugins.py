"""Another package adds what examples/plugin holds, with no change to gatecast."""

import json
import os
import subprocess
import sys
import threading
import tomllib

import jsonschema
import pytest

from tests.support.manual import ROOT, blocks
from tests.support.models import classifier_project

PAGE = ROOT / "docs" / "extending.md"
PLUGIN = ROOT / "examples" / "plugin"
EXAMPLES = {f"stamps/{path.name}": path.read_text() for path in PLUGIN.glob("stamps/*.py")}
PROJECT = (PLUGIN / "pyproject.toml").read_text()
TWIN = """
    from dataclasses import replace

    from gatecast_stages import onnx
    from gatecast_stages.quantization.declarations import graph_stages
    from gatecast_stages.stage import Source

    TWIN = replace(onnx.FORMAT, name="twin")
    DECLARATIONS = (
        TWIN,
        Source("twin", "twin", "runtimes", "gatecast_stages.onnx.source:load", suffixes=(".twin",)),
        *graph_stages(TWIN, "gatecast_stages.onnx.quantization.quantize"),
    )
"""


@pytest.fixture
def install(project, monkeypatch):
    """Installs the example, with one more module if that is given."""

    def install(more=None):
        for name, text in {**EXAMPLES, "stamps/more.py": more}.items():
            project.write(f"site/{name}", text or "")
        ((group, points),) = tomllib.loads(PROJECT)["project"]["entry-points"].items()
        points |= {"more": "stamps.more"} if more else {}
        lines = [f"[{group}]", *(f"{name} = {module}" for name, module in points.items())]
        project.write("site/stamps-1.dist-info/entry_points.txt", "\n".join(lines))
        project.write("site/stamps-1.dist-info/METADATA", "Name: stamps\nVersion: 1\n")
        monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)

    return install


@pytest.fixture
def run(project):
    start = classifier_project(project, "onnx")

    def run(config, *arguments, status=0):
        project.write("model.yaml", start + config)
        done = project.cli("run", "model.yaml", "--json", *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        build = json.loads(done.stdout)["builds"][0]
        return build | {"stages": {stage["id"]: stage for stage in build["stages"]}}

    return run


@pytest.fixture
def board():
    """The example's server, on a free port. `timed` holds the models that it was asked to time."""
    exec(EXAMPLES["stamps/board_server.py"], script := {"__name__": "board_server"})
    with script["serve"](0) as server:
        server.timed = []

        def time(model, *arguments):
            server.timed.append(model)
            return script["time"](model, *arguments)

        server.register_function(time)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_manual_quotes_the_example_as_it_is():
    for place, text in blocks(PAGE, "python", "toml"):
        assert any(text in whole for whole in (PROJECT, *EXAMPLES.values())), place


def test_a_stage_and_a_repair_take_one_file_each(project, install, run):
    install()
    build = run("gate: {latency: off}\nstages: [stamp]")
    assert build["stages"]["stamp"]["repairs"] == ["stamp-convolutions"]
    assert b"has convolutions" in (project.out / "model/custom/latest/model.onnx").read_bytes()


def test_a_kind_of_output_judges_the_output_that_is_named(install, run):
    install()
    gate = "gate: {latency: off, repair: false, kinds: {y: {kind: angles, tolerance: 1.0e-6}}}"
    build = run(f"targets: [onnx-int8]\n{gate}", status=3)
    output = build["stages"]["quantize"]["fidelity"]["outputs"]["y"]
    assert output["kind"] == "angles" and 0 < output["losses"][0]["value"] < 2
    assert build["stages"]["quantize"]["verdict"] == "fail"


def test_a_format_with_its_quantizer_its_target_and_a_remote_runtime(project, install, run, board):
    install()
    runtime = f"{{board: {{url: 'http://127.0.0.1:{board.server_address[1]}'}}}}"
    config = f"targets: [ort-small]\ngate: {{latency: warn, runtime: {runtime}}}"
    stages, latest = run(config)["stages"], project.out / "model/ort-small/latest"
    assert list(stages) == ["convert", "shrink", "verify", "package"]
    assert stages["convert"]["fidelity"]["outputs"]["y"]["sqnr_db"] > 80
    # Only a lossy stage may be this far from its input.
    assert stages["shrink"]["fidelity"]["outputs"]["y"]["sqnr_db"] < 50
    assert len(set(board.timed)) == 2 and (latest / "model.ort").read_bytes() in board.timed
    usage = subprocess.run([sys.executable, latest / "usage.py"], capture_output=True, text=True)
    assert usage.stdout.startswith("y "), usage.stderr

    board.timed.clear()
    run(config)
    assert not board.timed
    board.register_function(lambda: "another board", "fingerprint")
    run(config)
    assert board.timed

    # No model is that fast. The conversion passes, since its input runs on this machine.
    strict = [f"--set={key}.gate.max_ratio=0.001" for key in ("convert", "shrink")]
    build = run(config, "--set=gate.latency=enforce", *strict, status=3)
    assert build["stopped_at"] == "shrink"
    assert any("convert: " in text and "not judged" in text for text in build["warnings"])

    del board.funcs["fingerprint"]
    assert "gave no fingerprint" in run(config, status=1)["stages"]["convert"]["cause"]


def test_a_plugin_s_keys_are_in_the_schema_and_the_reference_and_are_checked(project, install):
    install()
    reference = project.cli("schema", "--markdown").stdout
    assert "Write a note into the model" in reference
    assert "| `url` | text |  | Where the board's server answers. |" in reference
    schema = jsonschema.Draft202012Validator(json.loads(project.cli("schema").stdout))
    config = {"model": "timm:x", "targets": [{"ort-small": {"reduce_range": False}}]}
    assert schema.is_valid(config | {"gate": {"runtime": {"board": {"url": "a"}}}})
    config |= {"gate": {"runtime": {"board": {"ulr": "a"}}}}
    assert not schema.is_valid(config)
    done = project.cli("check", project.write("model.yaml", json.dumps(config)))
    assert done.returncode == 2 and 'unknown key "ulr". Did you mean "url"?' in done.stderr


def test_a_format_with_an_editor_is_calibrated_and_quantized(project, install, run):
    install(TWIN)
    next(project.folder.glob("*.onnx")).rename(project.folder / "net.twin")
    build = run("gate: {latency: off}\nstages: [calibrate, quantize]", "--set=model=net.twin")
    assert build["stages"]["quantize"]["execution"]["ops"]["QLinearConv"]


def test_a_module_that_declares_a_format_and_a_repair_breaks_no_worker(project, install, run):
    install(
        "from dataclasses import replace\n"
        "from gatecast.repairs.repair import Repair\n"
        "from gatecast_stages import onnx\n"
        "DECLARATIONS = (\n"
        "    replace(onnx.FORMAT, name='twin'),\n"
        "    Repair('idle', 'it fits no step', lambda step: False, lambda steps, _: steps),\n"
        ")"
    )
    assert run("gate: {latency: off}\nstages: [calibrate]")["status"] == "passed"


def test_a_name_that_is_declared_twice_is_refused(project, install):
    target = "Target('onnx', 'Ours.', 'onnx', ('verify',))"
    install(f"from gatecast_stages.stage import Target\nDECLARATIONS = ({target},)")
    done = project.cli("targets")
    assert done.returncode == 2 and 'the target "onnx" is declared twice' in done.stderr
