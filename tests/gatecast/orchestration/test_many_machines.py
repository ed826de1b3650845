"""Machines with separate homes, which share nothing but a real S3 server on loopback."""

import json
import os
import shutil
import socket
from contextlib import ExitStack, suppress

import pytest
import s3fs

from gatecast.system.home import home
from tests.conftest import isolate
from tests.gatecast.orchestration.site import Site, background, kill_tree, serving, wait_for
from tests.gatecast.orchestration.test_serve import STEPS
from tests.support.models import classifier_project, onnx_classifier
from tests.support.programs import program
from tests.support.project import Project, passed, stages

KEYS = {"accessKey": "gatecast", "secretKey": "only-for-tests"}
OPTIONS = [
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.telemetry=false",
    "-master.volumeSizeLimitMB=64",
    "-volume.max=32",
    "-volume.minFreeSpace=0",
    "-s3.port.iceberg=0",
    "-s3.localSocket=s3.sock",
    "-filer.localSocket=filer.sock",
]


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    weed, folder = program("weed"), tmp_path_factory.mktemp("s3")
    user = {"name": "tests", "credentials": [KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-s3.config=s3.json", "-dir=.", *OPTIONS]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        background(command, folder, folder / "log") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEYS["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", KEYS["secretKey"])
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        files = s3fs.S3FileSystem(use_listings_cache=False)

        def ready():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(Exception):
                files.makedirs("models", exist_ok=True)
                files.pipe_file("models/ready", b"")
                return True

        wait_for(ready, seconds=120)
        yield files
        kill_tree(server)


def test_a_second_machine_builds_on_the_work_of_the_first(
    s3, project, monkeypatch, tmp_path_factory
):
    def new_machine():
        isolate(monkeypatch, tmp_path_factory.mktemp("machine"))

    monkeypatch.setenv("GATECAST_STORE", "s3://models/store")
    project.out, folder = "s3://models/out", "models/out/model/onnx-int8"
    config = "targets: [onnx-int8]\ngate: {latency: 'off', repair: false}\nkeep: 1\nretries: 0"
    first = passed(project.run(classifier_project(project, "onnx") + config))
    assert s3.cat_file(first.url) == first.artifact.read_bytes()

    new_machine()
    second = passed(project.run())
    assert all(stage.cached for stage in second.stages) and second.version == first.version
    assert second.artifact.is_relative_to(home())

    new_machine()
    s3.pipe_file(f"models/store/objects/{second.artifact.parent.name}/model.onnx", b"cut short")
    assert not stages(passed(project.run()))["quantize"].cached

    for seed in (1, 2):
        new_machine()
        onnx_classifier(project.folder / "tiny.onnx", seed=seed)
        result = project.run(nightly=True)
        assert passed(result).comparisons[0].facts["change"] == "the weights changed"
    assert s3.cat_file(f"{folder}/latest").decode() == f"versions/{result.builds[0].version}"
    assert len(s3.find(f"{folder}/versions")) == 4  # The baseline and the latest, with manifests.
    assert result.report.is_file()
    assert s3.cat_file("models/out/index.html").count(b'<a class="passed"') == 5
    assert project.cli("rollback", "model", "--out", project.out).returncode == 0
    assert s3.cat_file(f"{folder}/latest").decode() == f"versions/{first.version}"

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    new_machine()
    done = project.cli("run", "model.yaml", "--out", project.out)
    assert done.returncode == 1 and "s3://models/store" in done.stdout
    assert "Traceback" not in done.stderr


@pytest.mark.long
def test_a_build_completes_when_its_machine_dies_during_a_stage(s3, project, tmp_path_factory):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("steps.py", STEPS)
    start = "model: tiny.onnx\ngate: {latency: 'off'}\n"
    project.write("idle.yaml", f"{start}targets: [onnx]")
    project.write("big.yaml", f"{start}stages: [optimize, {{python: {{call: 'steps.py:stall'}}}}]")
    arguments = ("--pool", "builders", "--out", "s3://models/pooled", "--directory", "~/checkout")
    project.write("prefect.yaml", project.cli("prefect-yaml", "big.yaml", *arguments).stdout)

    def worker(site):
        folder = tmp_path_factory.mktemp("worker")
        shutil.copytree(project.folder, folder / "checkout")
        with pytest.MonkeyPatch.context() as patch:
            isolate(patch, folder)
            own = {"HOME": str(folder), "GATECAST_STORE": "s3://models/pooled-store"}
            env = os.environ | own | {"PREFECT_API_URL": site.url}
        command = [Site.PREFECT, "worker", "start", "--pool", "builders", "--type", "process"]
        return Project(folder / "checkout"), background(command, folder, folder / "log", env)

    with serving(project, "idle.yaml") as site:
        doomed, starting = worker(site)
        doomed.write("hold", "")
        with starting as process:
            wait_for(lambda: site.post("/work_pools/filter"))
            assert site.prefect("--no-prompt", "deploy", "--all").returncode == 0
            id = site.start("nightly/big")
            wait_for((doomed.folder / "pid").exists)
            kill_tree(process)
        shutil.rmtree(doomed.folder.parent)
        with worker(site)[1]:
            run = site.finished(id)
    assert (run["state_type"], run["run_count"]) == ("COMPLETED", 2), run["state"]
    version = s3.cat_file("models/pooled/big/custom/latest").decode()
    manifest = json.loads(s3.cat_file(f"models/pooled/big/custom/{version}/manifest.json"))
    assert [(s["id"], s["cached"]) for s in manifest["stages"]][:2] == [
        ("optimize", True),
        ("python", False),
    ]
