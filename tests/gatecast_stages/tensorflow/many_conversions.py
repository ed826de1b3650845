"""Takes many ONNX models through the stages of the route to LiteRT, with one start of each."""

import os
import subprocess
from pathlib import Path

import gatecast_stages
from gatecast.workers.toolchains import Toolchain
from gatecast_stages.artifact import Artifact
from gatecast_stages.onnx import source
from gatecast_stages.onnx.model import describe
from gatecast_stages.onnx.rewrites import function_bodies
from gatecast_stages.options import RewriteOptions
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.stage import Job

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
    (scratch := folder / "scratch").mkdir()
    loaded, path = scratch / "loaded.onnx", folder / "model.onnx"
    source.load(Job(LoadOptions(model=str(folder / "source.onnx")), loaded, scratch, print))
    signature = describe(loaded).signature
    (folder / "signature.json").write_text(signature.model_dump_json())
    model = Artifact(signature=signature, format="onnx", path=loaded, digest="", size_bytes=0)
    if function_bodies.run(Job(RewriteOptions(), path, scratch, print, model)).unchanged:
        loaded.rename(path)
