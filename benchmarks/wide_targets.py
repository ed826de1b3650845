"""The parts of `wide` for `best`, OpenVINO, a browser, another machine and models that generate."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.wide_models import ANY_SPEED, mobile, tiny
from gatecast.workers.toolchains import Toolchain
from tests.gatecast.orchestration.site import serving
from tests.support.project import Project
from tests.support.sshd import Sshd

ROOT = Path(__file__).parents[1]


def everywhere(bench, _):
    classifier = tiny(bench, "onnx")
    with _other_machine(bench) as ssh:
        configs = _configs(classifier, _generator(bench, "tiny-llama"), ssh)
        for name, config in configs.items():
            bench.write(**config)
            bench.twice(f"tiny, {name}, command line")
            bench.twice(f"tiny, {name}, Python API", from_python=True)
        with serving(Project(bench.folder), "model.yaml") as site:
            for name, config in configs.items():
                bench.write(**config)
                bench.twice_deployed(f"tiny, {name}", site)


def larger(bench, _):
    with _other_machine(bench) as ssh:
        for name, config in _configs(mobile(bench), _generator(bench, "llama"), ssh).items():
            bench.run(**config).show(f"larger, {name}")


def _configs(classifier, generator, ssh):
    def there(**runtime):
        gate = classifier.get("gate", {}) | {"runtime": runtime}
        return classifier | {"targets": ["onnx-int8"], "gate": gate}

    return {
        "`best`": classifier | {"targets": ["best"]},
        "`openvino` and `openvino-int8`": classifier | {"targets": ["openvino", "openvino-int8"]},
        "`onnx-int8` in a browser": there(browser=True),
        "`onnx-int8` over SSH": there(ssh=ssh),
        "`genai-int4`": generator | {"targets": ["genai-int4"]},
    }


def _generator(bench, name):
    """The start of a config for one of `seeded_llamas`."""
    text = shutil.copyfile(ROOT / "LICENSE", bench.folder / "prose.txt")
    if not (bench.folder / name).exists():
        (toolchain := Toolchain("genai")).install(print)
        command = [toolchain.python, "-B", "-m", "benchmarks.seeded_llamas", text]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run(command, cwd=bench.folder, env=environment, check=True)
    return {"model": name, "data": {"calibration": text}, "gate": ANY_SPEED}


@contextmanager
def _other_machine(bench):
    """Gives the key of an OpenSSH server on loopback, which has been sent its runtime."""
    with tempfile.TemporaryDirectory() as folder:
        (server := Sshd(Path(folder))).start()
        try:
            key = server.key(folder=str(far := bench.folder / "far"))
            if not far.exists():
                gate = ANY_SPEED | {"runtime": {"ssh": key}}
                first = bench.run(**tiny(bench, "onnx", "onnx") | {"gate": gate})
                first.show("tiny, `onnx` over SSH, to a machine with no runtime yet")
            yield key
        finally:
            server.kill()
