"""Another package adds a stage and a repair, with one file each."""

import os

from tests.models import classifier_project

STAGE = """
    from gatecast_stages.options import Options
    from gatecast_stages.stage import Stage

    class StampOptions(Options):
        text: str = "plain"

    def stamp(job):
        import onnx

        model = onnx.load(job.model.path)
        model.doc_string = job.options.text
        onnx.save(model, job.destination)

    DECLARATIONS = (Stage("stamp", "onnx", "onnx", "runtimes", f"{__name__}:stamp", StampOptions),)
"""
REPAIR = """
    from gatecast.repairs.repair import Repair, editing_step

    DECLARATIONS = (
        Repair(
            name="stamp-convolutions",
            reason="a model with convolutions should say so",
            fits=lambda step: step.kind == "stamp",
            foreseen=lambda model: "Conv" in model.ops,
            change=editing_step(lambda step: step.with_options(text="has convolutions")),
        ),
    )
"""


def test_a_stage_and_a_repair_come_from_another_package(project, monkeypatch):
    project.write("site/stamps/__init__.py", "")
    project.write("site/stamps/stage.py", STAGE)
    project.write("site/stamps/repair.py", REPAIR)
    project.write("site/stamps-1.dist-info/METADATA", "Name: stamps\nVersion: 1\n")
    entries = "[gatecast.plugins]\nstage = stamps.stage\nrepair = stamps.repair\n"
    project.write("site/stamps-1.dist-info/entry_points.txt", entries)
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
    start = classifier_project(project, "onnx")
    project.write("model.yaml", f"{start}gate: {{latency: off}}\nstages: [stamp]")
    done = project.cli("run", "model.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "stamp-convolutions" in done.stdout
    assert b"has convolutions" in (project.out / "model/custom/latest/model.onnx").read_bytes()
