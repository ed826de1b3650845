"""Takes many ONNX models through the stages of the route to LiteRT, with one start of each."""

import os
import shutil
import subprocess
from pathlib import Path

import gatecast_stages
from gatecast.workers.toolchains import Toolchain
from tests.support.stages import described, loaded, staged

_CONVERTERS = (
    ("onnx-tf", "from_onnx.stage", "model.onnx", "saved_model"),
    ("tensorflow", "to_litert", "saved_model", "model.tflite"),
)


def convert_all(folders):
    """Gives each folder with a `source.onnx` either a `model.tflite` or an `error.txt`."""
    for folder in folders:
        try:
            _load(folder)
        except Exception as error:
            (folder / "error.txt").write_text(f"{type(error).__name__}: {error}")
    environment = os.environ | {"PYTHONPATH": str(Path(gatecast_stages.__file__).parents[1])}
    for name, module, *files in _CONVERTERS:
        (toolchain := Toolchain(name)).install(print)
        script, module = Path(__file__).with_name("run_jobs.py"), f"tensorflow.{module}"
        command = [toolchain.python, script, f"gatecast_stages.{module}", *files, *folders]
        subprocess.run(command, env=environment, check=True, capture_output=True)


def _load(folder):
    (folder / "scratch").mkdir()
    path, _ = loaded(folder / "source.onnx")
    (folder / "signature.json").write_text(described(path).signature.model_dump_json())
    shutil.move(staged(path, "expand-composite-ops")[0], folder / "model.onnx")
