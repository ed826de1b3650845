"""What a plan installs."""

import pytest

import gatecast
from gatecast.engine.toolchains import toolchains_for
from gatecast.planning.routes import routes
from gatecast.steps import all_targets
from tests.support.models import CLASSIFIERS, classifier_project


def needed(project, text):
    return toolchains_for(gatecast.load(project.write("model.yaml", text)))


def frameworks(toolchains):
    lines = (line for t in toolchains for line in t.lock_file.read_text().splitlines())
    return {line.partition("==")[0] for line in lines} & {"torch", "tensorflow"}


@pytest.mark.parametrize("source", CLASSIFIERS)
def test_onnx_and_litert_need_tensorflow_only_to_change_format_and_never_pytorch(project, source):
    start = classifier_project(project, source)
    for name, target in all_targets().items():
        if next(routes(source, target.format), None) is None:
            continue
        toolchains = needed(project, f"{start}targets: [{name}]")
        if target.format == source:
            assert [toolchain.name for toolchain in toolchains] == ["runtimes"], name
        direct = target.format in (source, "openvino")  # OpenVINO reads both formats itself.
        assert frameworks(toolchains) == (set() if direct else {"tensorflow"}), name


def test_text_is_tokenized_without_pytorch(project):
    classifier_project(project, "onnx")
    project.write("lines.txt", "a good film")
    data = "{calibration: lines.txt, processor: 'hf:owner/model'}"
    toolchains = needed(project, f"model: tiny.onnx\ndata: {data}\ntargets: [onnx]")
    assert [t.name for t in toolchains] == ["runtimes", "processors"]
    assert not frameworks(toolchains)


def test_the_runtime_that_a_gate_asks_for_is_needed_too(project):
    start = classifier_project(project, "onnx")
    text = f"{start}targets: [onnx]\ngate: {{runtime: {{onnxruntime: '1.18.1'}}}}"
    assert [t.name for t in needed(project, text)] == ["runtimes", "onnxruntime-1.18.1"]


def test_check_says_what_a_run_would_install(project, monkeypatch):
    monkeypatch.setenv("GATECAST_HOME", str(project.folder / "empty"))
    done = project.cli("check", "timm:resnet18", "--target", "onnx")
    assert "Toolchains: torch (to be installed), runtimes (to be installed)" in done.stdout
    assert not (project.folder / "empty").exists()
