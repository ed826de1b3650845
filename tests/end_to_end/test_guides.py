"""Each guide is followed as it is written, with tiny models in place of the reader's."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from gatecast.workers.toolchains import Toolchain
from tests.gatecast.orchestration.site import serving
from tests.gatecast_stages.genai.conftest import made
from tests.support import commands, stand_ins
from tests.support.manual import GUIDES, blocks, shell_lines
from tests.support.programs import program
from tests.support.sshd import Sshd

__all__ = ["made"]

GUIDE = {page.stem: page for page in GUIDES}


def narrowed(*among):
    """Has `best` go by size, so that the winner is quantized and hangs on no timing."""
    keys = f"targets.best.among=[{', '.join(among)}]", "targets.best.goal=size", "gate.latency=off"
    return [f"--set={key}" for key in keys]


INT8 = narrowed("onnx", "onnx-int8")


def save_configs(project, guide, ours=None):
    """Saves each config under the name in its first line, with `ours` for some of its words."""
    for _, text in blocks(GUIDE[guide], "yaml"):
        for theirs, own in (ours or {}).items():
            text = text.replace(theirs, own)
        project.write(text.partition("\n")[0].removeprefix("# "), text)


def follow(project, lines, flags=(), python=(sys.executable,)):
    """Runs the lines, and gives what each printed."""
    printed = []
    for line in lines:
        name, *arguments = shlex.split(line)
        if name == "gatecast":
            done = project.cli(*arguments, *flags)
        else:
            assert name == "python", line
            command = [*python, *arguments]
            done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        printed.append(done.stdout)
    return printed


def manifest(project, name, target="best"):
    return json.loads((project.out / name / target / "latest/manifest.json").read_text())


def test_a_classifier(project):
    stand_ins.classifier(project.folder)
    save_configs(project, "classifier")
    bare, configured, used = follow(project, shell_lines(GUIDE["classifier"]), INT8)
    assert bare.splitlines()[-1].startswith("Against the source: ")
    assert "winner" in configured and "y (1, 10)" in used
    published = manifest(project, "classifier")
    assert published["winner"] == "onnx-int8"
    assert published["image"]["resize"] == 256


def test_a_detector(project):
    stand_ins.detector(project.folder)
    save_configs(project, "detector")
    built, used = follow(project, shell_lines(GUIDE["detector"]), INT8)
    assert "as detection" in built and "found (1, 400, 7)" in used
    published = manifest(project, "detector")
    assert (published["winner"], published["image"]["fit"]) == ("onnx-int8", "letterbox")
    for image in re.findall(r"\| `(\{.*\})` \|", GUIDE["detector"].read_text("utf-8")):
        follow(project, [f"gatecast check detector.yaml --set 'data.image={image}'"])


def test_a_text_model(project):
    stand_ins.embedder(project.folder)
    save_configs(project, "text")
    # That toolchain has transformers, and borrows ONNX Runtime from this environment.
    script = f"import runpy, sys; sys.path += {sys.path}; del sys.argv[0]; "
    python = Toolchain("processors").python, "-c", f"{script}runpy.run_path(sys.argv[0])"
    flags = narrowed("onnx", "onnx-dynamic")
    built, used = follow(project, shell_lines(GUIDE["text"]), flags, python)
    assert "as embedding" in built and "vector (1, 128)" in used
    assert manifest(project, "embedder")["winner"] == "onnx-dynamic"


def test_a_streaming_model_from_wav_files_and_from_recorded_calls(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    ((_, recorder),) = blocks(GUIDE["audio"], "python")
    exec(recorder, script := {})
    for inputs in stand_ins.vad(project.folder):
        script["record"](inputs)
    script["save"]()
    save_configs(project, "audio")
    *from_files, from_calls = shell_lines(GUIDE["audio"])
    for lines in (from_files, [from_calls]):
        follow(project, lines, INT8)
        published = manifest(project, "vad")
        assert (published["winner"], published["state"]) == ("onnx-int8", {"stateN": "state"})
    assert not published.get("audio")  # The second build replaced the first.


def test_a_rejection_ends_with_the_next_step_that_is_shown(project):
    stand_ins.gru(project.folder)
    (line,), ((_, shown),) = shell_lines(GUIDE["rejected"]), blocks(GUIDE["rejected"], "text")
    done = project.cli(*commands.arguments_of(line))
    assert done.returncode == 3 and "not quantized" in done.stdout
    assert done.stdout.endswith(shown)
    follow(project, shown.splitlines()[-1:])
    assert manifest(project, "gru")["model"]["format"] == "onnx"


@pytest.mark.long
def test_a_language_model(project, made):
    shutil.copytree(made / "llama", project.folder / "llama")
    for name in ("prose.txt", "other-prose.txt"):
        shutil.copy(made / "prose.txt", project.folder / name)
    save_configs(project, "language-model", {"HuggingFaceTB/SmolLM2-135M-Instruct": "llama"})
    lines, python = shell_lines(GUIDE["language-model"]), [Toolchain("genai").python]
    built, answer = follow(project, lines, ["--set=gate.latency=warn"], python)
    assert "tokens a second" in built and "perplexity" in built and answer.strip()


@pytest.mark.long
def test_the_web_and_a_board(project, tmp_path_factory):
    program("chromium", "chromium-browser", "google-chrome")
    stand_ins.classifier(project.folder)
    (board := Sshd(tmp_path_factory.mktemp("sshd"))).start()
    try:
        save_configs(project, "web-or-board", {"pi@board": json.dumps(board.key())})
        assert not any("pi@" in path.read_text() for path in project.folder.glob("*.yaml"))
        flags = [*INT8, "--set=gate.latency=warn"]
        follow(project, shell_lines(GUIDE["web-or-board"]), flags)
    finally:
        board.kill()
        shutil.rmtree(board.far, ignore_errors=True)
    assert (project.out / "web/best/latest/index.html").exists()
    assert "onnxruntime-web" in json.dumps(manifest(project, "web")["machine"])
    assert "board" in json.dumps(manifest(project, "board")["machine"]["places"])


@pytest.mark.long
def test_a_nightly_build(project):
    stand_ins.classifier(project.folder)
    best = "[best: {among: [onnx, onnx-int8], goal: size, gate: {latency: off}}]"
    save_configs(project, "nightly", {"[best]": best})
    serve, start, *listings = shell_lines(GUIDE["nightly"])
    with serving(project, *commands.arguments_of(serve)[1:]) as site:
        done = site.prefect(*shlex.split(start)[1:])
        assert done.returncode == 0, done.stdout + done.stderr
    history, versions = follow(project, listings)
    assert "passed" in history and manifest(project, "classifier")["version"] in versions
