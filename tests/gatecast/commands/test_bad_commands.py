"""A wrong command line exits with status 2 and a message, whatever the command."""

import shlex
import signal
import sys

import numpy as np
import pytest

from gatecast.cli import main
from gatecast.workers.toolchains import Toolchain
from tests.support.models import onnx_classifier

LONG = "a" * 300
RUN = "run m.onnx --set gate.latency=off -t"
BEFORE_ANY_WORK = [
    "nothing", "run", "run gone.yaml", "run ''", "run folder", "run c.yaml --nothing", "run s.npy",
    "run c.yaml --set", "run c.yaml --set =", "run c.yaml --set model=", "run c.yaml --set a.b",
    "run c.yaml --set stages=[]", "run c.yaml --set targets.onnx=3", "run c.yaml --set name=..",
    "run c.yaml --set inputs.x=3", "run c.yaml --set gate=null --set gate.threads=0",
    "run c.yaml --set model=timm:", "run c.yaml --set signature=z", "run c.yaml -t nothing",
    "run c.yaml --set requirements=[--index-url]", "run c.yaml --set stages.verify.gate=3",
    "run c.yaml --out s.npy", "run c.yaml --out s.npy/inner", "run c.yaml --out nothing://a",
    "run c.yaml --set signature=z", "run LONG.yaml", "run m.onnx", "run m.onnx -t onnx-int8",
    "run m.onnx -t onnx -d folder", "run m.onnx -t onnx -d m.onnx", "run m.onnx -t onnx -d LONG",
    "run loop -t onnx", "run m.onnx -t onnx -d loop", "run python:gone.py:f -t onnx",
    "check", "check empty.yaml", "check m.onnx", "check c.yaml c.yaml", "check /dev/zero",
    "init", "init ''", "init gone.onnx", "init folder", "init c.yaml", "init python:", "init LONG",
    "compare m.onnx", "compare m.onnx gone.onnx", "compare m.onnx folder", "compare m.onnx LONG",
    "compare m.onnx m.onnx --max-ratio 0", "compare m.onnx m.onnx --max-ratio nan",
    "compare m.onnx m.onnx --threads -1", "compare m.onnx m.onnx --outputs no",
    "compare m.onnx m.onnx --data folder", "compare m.onnx m.onnx --set gate",
    "compare m.onnx m.onnx --junit folder", "compare m.onnx m.onnx --markdown s.npy/a.md",
    "history --limit -1", "versions gone", "versions ..", "versions ''", "versions LONG",
    "versions a --out s.npy", "rollback gone", "rollback ../a b --to c", "accept gone a",
    "serve", "serve gone.yaml", "serve folder", "serve c.yaml --port 99999", "serve LONG",
    "prefect-yaml c.yaml", "prefect-yaml . --pool p --schedule daily",
    "prefect-yaml . --pool p --schedule '0 2 * * *' --timezone ../Mars",
    "prefect-yaml c.yaml --pool ''", "toolchains install nothing", "toolchains install empty.yaml",
    "toolchains install LONG", "toolchains remove nothing", "cache prune --days -1",
    "cache prune --days nan", "cache prune --max-gb nan", "cache nothing", "schema extra",
]  # fmt: skip
WHILE_WORKING = [
    "init empty.onnx", "compare m.onnx empty.onnx", "compare m.onnx m.onnx --data small.npy",
    "compare m.onnx m.onnx --set gate.dims.n=2", f"{RUN} onnx -d small.npy",
    f"{RUN} onnx-int8 -d nan.npy", f"{RUN} onnx -d empty.npy", f"{RUN} onnx -d corrupt",
    f"{RUN} onnx -e eleven.npz", f"{RUN} onnx --set inputs.z.shape=[1]",
    f"{RUN} onnx -d python:syntax.py:f", f"{RUN} onnx -d s.npy --set data.classes=empty.yaml",
]  # fmt: skip


@pytest.fixture
def exits(project, monkeypatch, capsys):
    """From a command line to its status and all that it printed."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    onnx_classifier(project.folder / "m.onnx", width=4)
    project.write("c.yaml", "model: m.onnx\ntargets: [onnx]\ngate: {latency: off}")
    project.write("syntax.py", "def f(:")
    for name in ("empty.yaml", "empty.onnx", "empty.npy", "corrupt/a.jpg", "folder/.DS_Store"):
        project.write(name, "")
    (project.folder / "loop").symlink_to("loop")
    samples = project.samples("s.npy", 4, 3, 16, 16)
    np.save("small.npy", samples[..., :8])
    np.save("nan.npy", samples * np.nan)
    np.savez("eleven.npz", x=samples, labels=[0, 1, 2, 11])

    def exits(line):
        monkeypatch.setattr(sys, "argv", ["gatecast", *shlex.split(line.replace("LONG", LONG))])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr()).strip()

    return exits


@pytest.mark.parametrize("line", BEFORE_ANY_WORK, ids=ascii)
def test_a_wrong_command_is_refused_before_any_work(exits, line, monkeypatch, tmp_path):
    monkeypatch.setenv("GATECAST_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(Toolchain, "install", lambda *_: pytest.fail("it went on to install"))
    status, message = exits(line)
    assert (status, bool(message)) == (2, True), message


@pytest.mark.parametrize("line", WHILE_WORKING)
def test_what_only_a_worker_can_see_is_bad_input_too(exits, line, project):
    status, message = exits(line)
    assert (status, "Traceback" in message) == (2, False), message
    assert not list(project.out.rglob("latest"))
