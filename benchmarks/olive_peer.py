"""Installs Olive into an environment of its own, and runs `olive_static.py` there."""

import os
import subprocess
from pathlib import Path

from benchmarks.peer_environment import python_with
from gatecast.system import telemetry

PACKAGES = (
    "olive-ai==0.13.*",
    "onnxruntime==1.32.*",
    "torch==2.14.1",
    "timm==1.0.*",
    "requests",
    "pydantic<2.12",
    "opentelemetry-sdk==1.39.1",
)
# Without CI, Olive sends a heartbeat before it reads its own opt-out.
_QUIET = {**telemetry.OFF, "CI": "1", "OLIVE_DISABLE_TELEMETRY": "1"}


class Olive:
    def __init__(self, work):
        self._python = python_with(PACKAGES, work / "olive")

    def quantize(self, model, samples, input_name, output):
        """`model` is an ONNX file, or `timm:NAME` with its weights already downloaded."""
        script = Path(__file__).with_name("olive_static.py")
        command = [self._python, "-P", script, model, samples, input_name, output]
        environment = os.environ | _QUIET | {"HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (output / "model.onnx").exists(), done.stdout + done.stderr
        return output / "model.onnx"
