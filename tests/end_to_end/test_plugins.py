"""Another package adds a stage, a repair and a runner: those of docs/architecture.md."""

import json
import os
import tomllib

import pytest

from tests.support.manual import ROOT, blocks
from tests.support.models import classifier_project

PAGE = ROOT / "docs" / "architecture.md"


@pytest.fixture
def run(project, monkeypatch):
    def run(stages, *modules):
        sources = {text.partition("\n")[0]: text for _, text in blocks(PAGE, "python")}
        for module in modules:
            project.write(f"site/stamps/{module}.py", sources[f"# stamps/{module}.py"])
        ((_, toml),) = blocks(PAGE, "toml")
        ((group, points),) = tomllib.loads(toml)["project"]["entry-points"].items()
        entries = [f"{name} = {points[name]}" for name in modules if name in points]
        project.write(
            "site/stamps-1.dist-info/entry_points.txt", "\n".join([f"[{group}]", *entries])
        )
        project.write("site/stamps-1.dist-info/METADATA", "Name: stamps\nVersion: 1\n")
        project.write("site/stamps/__init__.py", "")
        monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
        start = classifier_project(project, "onnx")
        project.write("model.yaml", f"{start}gate: {{latency: warn}}\nstages: {stages}")
        done = project.cli("run", "model.yaml", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["builds"][0]

    return run


def test_a_stage_and_a_repair_take_one_file_each(project, run):
    build = run("[stamp]", "stage", "repair")
    assert build["stages"][0]["repairs"] == ["stamp-convolutions"]
    assert b"has convolutions" in (project.out / "model/custom/latest/model.onnx").read_bytes()
    assert "Write a note into the model" in project.cli("schema", "--markdown").stdout


def test_a_format_brings_its_runner(project, run):
    convert, verify = run("[{convert: {to: ort}}, verify]", "format", "ort")["stages"]
    assert convert["ratio"] > 0 and verify["fidelity"]["outputs"]["y"]["sqnr_db"] > 80
    assert (project.out / "model/custom/latest/model.ort").read_bytes()[4:8] == b"ORTM"
