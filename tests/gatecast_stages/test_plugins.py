"""A process that calls `gatecast.run` again sees a plugin as it now is."""

import os
import sys

import onnx
import pytest

from gatecast.monitor import Monitor
from gatecast_stages.plugins import find_plugins_again
from tests.support.models import classifier_project
from tests.support.project import passed, stages

STAGE = """
    from gatecast_stages.options import Options
    from gatecast_stages.stage import Stage

    class InkOptions(Options):
        text: str = "%s"

    def stamp(job):
        import onnx

        from inks.colour import COLOUR

        model = onnx.load(job.model.path)
        model.doc_string = f"{job.options.text} {COLOUR}"
        onnx.save(model, job.destination)

    DECLARATIONS = (Stage("%s", "onnx", "onnx", "runtimes", f"{__name__}:stamp", InkOptions),)
"""


@pytest.fixture
def save(project, monkeypatch):
    """Writes a module of the plugin, always with one time, as two saves in one second have."""

    def save(module, text):
        os.utime(project.write(f"site/inks/{module}.py", text), (1e9, 1e9))

    project.write("site/inks-1.dist-info/entry_points.txt", "[gatecast.plugins]\na = inks.stage")
    project.write("site/inks-1.dist-info/METADATA", "Name: inks\nVersion: 1\n")
    save("__init__", "")
    save("stage", STAGE % ("one", "ink"))
    save("colour", "COLOUR = 'red'")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(project.folder / "site")
        yield save
    for name in ("inks", "inks.stage"):
        sys.modules.pop(name, None)
    find_plugins_again()


@pytest.fixture
def stamped(project):
    start = f"{classifier_project(project, 'onnx')}gate: {{latency: off, outputs: off}}\n"

    def stamped(kind="ink", **options):
        build = passed(project.run(f"{start}stages: [{kind}]", **options))
        return onnx.load(build.artifact).doc_string, stages(build)[kind].cached

    return stamped


def test_an_edit_to_the_code_the_options_or_the_declarations_takes_effect(save, stamped):
    assert stamped() == ("one red", False)
    save("colour", "COLOUR = 'tan'")
    assert stamped(cache=False) == ("one tan", False)
    save("colour", "COLOUR = 'red'")
    assert stamped() == ("one red", True)
    save("stage", STAGE % ("two", "dye"))
    assert stamped("dye") == ("two red", False)


def test_a_stage_whose_code_is_saved_during_the_run_is_not_kept(save, stamped):
    class Editing(Monitor):
        def perform(self, name, work):
            if name.endswith("ink"):
                save("colour", "COLOUR = 'tan'")
            return work()

    assert stamped(monitor=Editing()) == ("one tan", False)
    assert stamped() == ("one tan", False)
