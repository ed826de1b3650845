"""A runtime that ends its process on a candidate of the search for accuracy."""

import os

import pytest

from tests.support.models import classifier_project

FRAGILE = """
    import os
    from dataclasses import replace
    from pathlib import Path

    from gatecast_stages.options.runtime import Runtime


    def runner(path, settings):
        from gatecast_stages.onnx.runner import OnnxRunner

        with Path("opened").open("a") as opened:
            if "/scratch/tmp" in str(path):  # A candidate, since all other models are stored.
                opened.write("x")
                if opened.tell() in settings.options["fragile"]:
                    opened.flush()
                    os.abort()
        return OnnxRunner(path, settings)


    def apply(setup, _):
        return replace(setup, runner="fragile:runner")


    DECLARATIONS = (Runtime("fragile", ("onnx",), list[int], "The candidates to abort on.", apply),)
"""


@pytest.mark.parametrize(("aborts", "status"), [([1], 0), (list(range(99)), 1)])
def test_the_search_goes_on_without_it_a_few_times(project, monkeypatch, aborts, status):
    project.write("site/fragile.py", FRAGILE)
    project.write("site/fragile-1.dist-info/METADATA", "Name: fragile\nVersion: 1\n")
    project.write("site/fragile-1.dist-info/entry_points.txt", "[gatecast.plugins]\na = fragile")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
    gate = f"{{latency: off, repairs: [recover-accuracy], runtime: {{fragile: {aborts}}}}}"
    config = f"goal: accuracy\nstages: [calibrate, quantize]\ngate: {gate}"
    project.write("model.yaml", classifier_project(project, "onnx") + config)
    done = project.cli("run", "model.yaml")
    assert done.returncode == status, done.stdout + done.stderr
    dropped = done.stderr.count("a candidate is dropped, since its process crashed with SIGABRT")
    assert 1 <= dropped <= min(len(aborts), 3)
