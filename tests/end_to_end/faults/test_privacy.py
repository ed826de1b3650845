"""Credentials stay out of all that a run writes, and a run talks to nobody."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from gatecast import InputError
from gatecast.storage.addresses import volume_at
from gatecast.system.home import home
from gatecast.system.redaction import redacted
from tests.support.models import classifier_project

SECRETS = {
    "HF_TOKEN": "hub-sesame-0123",
    "AWS_ACCESS_KEY_ID": "name-sesame-0123",
    "AWS_SECRET_ACCESS_KEY": "s3/sesame+0123",
    "PREFECT_API_AUTH_STRING": "admin:sesame-0123",
    "UV_DEFAULT_INDEX": "http://me:sesame@127.0.0.1:1/simple",
}
STEP = f"""
    import os
    import shutil

    def edit(source, destination):
        everything = " ".join(os.environ[name] for name in {list(SECRETS)})
        print("connecting with", everything)
        if os.path.exists("refuse"):
            raise PermissionError(f"refused with {{everything}}")
        shutil.copy(source, destination)
"""
CHAIN = "stages: [python: {call: 'step.py:edit'}, calibrate, quantize, package: {archive: true}]"


def test_no_secret_is_written_and_no_connection_is_opened(project, monkeypatch):
    project.write("step.py", STEP)
    project.write(
        "model.yaml", f"{classifier_project(project, 'onnx')}gate: {{latency: off}}\n{CHAIN}"
    )
    assert project.cli("toolchains", "install", "model.yaml").returncode == 0
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    trace = project.folder / "trace"
    tracer = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=socketpair,connect,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    can_trace = shutil.which("strace") and not subprocess.run([*tracer, "true"]).returncode
    command = [
        *(tracer if can_trace else []),
        sys.executable,
        "-m",
        "gatecast",
        "run",
        "model.yaml",
    ]
    good = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    if can_trace:
        assert set(re.findall(r"\bAF_[A-Z]+", trace.read_text())) == {"AF_UNIX"}

    again = json.loads(project.cli("run", "model.yaml", "--json").stdout)
    assert all(stage["cached"] for stage in again["builds"][0]["stages"])

    project.write("refuse", "")
    bad = project.cli("run", "model.yaml", "--json")
    assert (good.returncode, bad.returncode) == (0, 1) and "refused with *** ***" in bad.stdout
    files = [path for top in (project.out, home()) for path in top.rglob("*") if path.is_file()]
    assert {"manifest.json", "case.json", "history.sqlite"} <= {path.name for path in files}
    assert any(b"connecting with ***" in path.read_bytes() for path in files)
    assert [path for path in files if b"sesame" in path.read_bytes()] == []
    with zipfile.ZipFile(next(project.out.rglob("*.zip"))) as archive:
        assert not any(b"sesame" in archive.read(name) for name in archive.namelist())
    assert "sesame" not in good.stdout + good.stderr + bad.stdout + bad.stderr


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("git+https://me:p@ss@host/repo@v1", "git+https://***@host/repo@v1"),
        ("https://host/f?X-Amz-Signature=abc&part=1", "https://host/f?X-Amz-Signature=***&part=1"),
        (f"Bearer hf_{'a' * 34}.", "Bearer ***."),
        ("owner/model@main has no hf_config", "owner/model@main has no hf_config"),
    ],
)
def test_credentials_are_known_by_their_shape_too(text, clean):
    assert redacted(text) == clean


@pytest.mark.parametrize(
    "place", ["S3://a:sesame@b", "cache::s3://a:sesame@b", "az://b?sig=sesame"]
)
def test_an_address_with_credentials_is_refused(place):
    with pytest.raises(InputError, match="holds a password") as refusal:
        volume_at(place)
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize("name", ["..", "../up", "/tmp/up", "a/../..", "a\\..", ".hidden", "~"])
def test_no_name_leads_out_of_its_folder(project, name):
    start = classifier_project(project, "onnx")
    for rest in (f"name: '{name}'\ntargets: [onnx]", f"stages: [optimize: {{id: '{name}'}}]"):
        with pytest.raises(InputError, match=r"model\.yaml:3"):
            project.run(start + rest)
