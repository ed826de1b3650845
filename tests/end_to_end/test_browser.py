"""Whole runs with the browser as the runtime."""

import json
import os
import shutil
import time
from pathlib import Path

import psutil
import pytest

from gatecast.config.runtime import RuntimeChoices
from gatecast.measuring.placement import fingerprint_of, place
from gatecast.monitor import Monitor
from gatecast.workers.workspace import Workspace
from gatecast.workflows.compare import compare
from gatecast_stages.errors import InputError
from tests.support.models import OnnxBuilder, classifier_project, onnx_classifier
from tests.support.programs import program
from tests.support.project import passed, stages

BROWSER = {"runtime": {"browser": True}}


@pytest.fixture
def chromium():
    return program("chromium", "chromium-browser", "google-chrome")


def test_a_slowdown_in_the_browser_is_rejected_and_leaves_nothing_behind(tmp_path, chromium):
    def model(name, wasted):
        net = OnnxBuilder(1, 16, 64, 64)
        x = net.conv(net.input, 16, 16, size=1)
        for _ in range(wasted):
            x = net.op("Log", net.op("Exp", x))
        return net.save(tmp_path / name, x, 1, 16, 64, 64)

    # The browser's processes and its folder are known by this path, which a named browser notes.
    wrapper = tmp_path / "my browser"
    wrapper.write_text(
        '#!/bin/sh\necho "$TMPDIR" >> "$0.folders"\n'
        f'XDG_CACHE_HOME="$0.cache" exec {chromium} "$@"\n'
    )
    wrapper.chmod(0o755)
    gate = {"runtime": {"browser": str(wrapper)}, "reproducer": "off"}
    stage = compare(model("before.onnx", 0), model("after.onnx", 6), gate)
    assert stage.failed_checks == ("latency",) and "Log" in stage.cause
    assert all(name.startswith("onnxruntime-web") for name in stage.facts["runtimes"])
    folders = set(Path(f"{wrapper}.folders").read_text().split()) - {os.environ["TMPDIR"]}
    deadline = time.monotonic() + 20
    while any(map(os.path.exists, folders)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert folders and not any(map(os.path.exists, folders))
    assert not list(Path(f"{wrapper}.cache").rglob("Default"))  # The name of its profile.
    commands = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    assert not [line for line in commands if any(folder in line for folder in folders)]


@pytest.mark.long
def test_a_build_is_gated_there_and_says_so(project, chromium):
    start = classifier_project(project, "litert")
    config = f"{start}targets: [litert-int8]\ngate: {{latency: warn, runtime: {{browser: true}}}}"
    build = passed(project.run(config))
    assert stages(build)["quantize"].ratio
    manifest = json.loads(build.artifact.with_name("manifest.json").read_text())
    assert list(manifest["machine"]["runtimes"]) == ["LiteRT.js"]
    assert "(wasm)" in json.dumps(manifest["machine"])
    assert "browser" in project.cli("toolchains").stdout


@pytest.mark.long
def test_a_nightly_build_is_compared_with_the_published_one_there(project, chromium):
    onnx_classifier(project.folder / "tiny.onnx", side=32)
    gate = "gate: {reproducer: off, runtime: {browser: true}}"
    config = "model: tiny.onnx\nstages: [verify]\nregression: {max_growth: 99}\n"
    passed(project.run(config + gate))
    onnx_classifier(project.folder / "tiny.onnx", side=32, width=96)
    (build,) = project.run(nightly=True).builds
    (comparison,) = build.comparisons
    assert (build.status, comparison.failed_checks) == ("rejected", ("latency",))
    # This machine's ONNX Runtime would show its own layout's ops, which WebAssembly lacks.
    assert "Conv" in comparison.cause and "ReorderOutput" not in comparison.execution.ops


def test_a_run_asks_the_browser_for_its_version_once_and_the_next_run_asks_again(tmp_path):
    browser = tmp_path / "browser"
    browser.write_text("#!/bin/sh\necho Chromium 1.0.0.$$\n")  # Another at each call.
    browser.chmod(0o755)
    runtime = RuntimeChoices.checked({"browser": str(browser)})

    def in_one_run():
        workspace = Workspace(tmp_path, Monitor())
        return {fingerprint_of([place(workspace, "onnx", runtime)]) for _ in range(3)}

    first, second = in_one_run(), in_one_run()
    assert len(first) == len(second) == 1 and first != second


def test_a_missing_browser_says_how_to_get_one(tmp_path, monkeypatch):
    model = onnx_classifier(tmp_path / "tiny.onnx")
    with pytest.raises(InputError, match=r"true is not Chromium.*apt install chromium"):
        compare(model, model, {"runtime": {"browser": shutil.which("true")}})
    monkeypatch.setattr("gatecast_stages.browser.program._USUAL", ())
    with pytest.raises(InputError, match=r"no browser was found.*apt install chromium"):
        compare(model, model, BROWSER)
