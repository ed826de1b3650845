"""Two runs of one config at once."""

import json
import time

from gatecast.monitor import Monitor
from gatecast.storage import pruning
from tests.end_to_end.faults.processes import start
from tests.support.models import onnx_classifier
from tests.support.project import passed

CONFIG = "model: tiny.onnx\ngate: {latency: off}\nstages: [python: {call: 'step.py:edit'}]"
MEETING = """
    import os
    import shutil
    import time

    def edit(source, destination):
        os.mkdir(f"arrived/{os.getpid()}")
        while len(os.listdir("arrived")) < 2:
            time.sleep(0.01)
        shutil.copy(source, destination)
"""


def test_both_pass_and_publish_one_version_while_the_cache_is_cleared(project):
    onnx_classifier(project.folder / "tiny.onnx")
    (project.folder / "arrived").mkdir()
    project.write("step.py", MEETING)
    project.write("model.yaml", CONFIG)
    runs = [start(project, "run", "model.yaml", "--json") for _ in range(2)]
    while any(run.poll() is None for run in runs):
        pruning.prune(days=0, max_bytes=0)
        time.sleep(0.05)
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["status"] for result in results] == ["passed", "passed"]
    (version,) = (project.out / "model" / "custom" / "versions").iterdir()
    assert {result["builds"][0]["version"] for result in results} == {version.name}


def test_a_slow_run_does_not_replace_the_newer_model_of_one_that_overtook_it(project):
    class Overtaken(Monitor):
        def perform(self, name, work):
            value = work()
            if name == "load":
                onnx_classifier(project.folder / "tiny.onnx", seed=1)
                self.newer = passed(project.run())
            return value

    onnx_classifier(project.folder / "tiny.onnx")
    config = "model: tiny.onnx\ngate: {latency: off}\nstages: [verify]"
    slow = passed(project.run(config, monitor=(monitor := Overtaken())))
    assert monitor.newer.artifact.resolve().parent.name == monitor.newer.version
    assert slow.artifact.parent.name == slow.version and "`latest` stays" in slow.warnings[-1]
