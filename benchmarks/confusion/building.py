"""Converts and quantizes models, with gatecast and with ONNX Runtime, and with no gate."""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime import quantization, set_default_logger_severity

from benchmarks.confusion.editing import FILES

FORMATS = {".onnx": "onnx", ".tflite": "litert"}
STOCK_SAMPLES = 16


def build(model, target, destination, **keys):
    """Build one target with every check and repair turned off."""
    gate = {"latency": "off", "outputs": "off", "repair": False}
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "model.yaml")
        keys |= {"model": model, "targets": [target], "gate": gate}
        config.write_text(json.dumps(keys, default=str))
        command = [sys.executable, "-m", "gatecast", "run", config, "--out", scratch, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not (builds := json.loads(done.stdout or "{}").get("builds")):
            raise RuntimeError(done.stderr)
        if not builds[0]["artifact"]:
            raise RuntimeError(builds[0]["stages"][-1]["cause"])
        shutil.copyfile(builds[0]["artifact"], destination)


def float_model(task, folder):
    """Return the task's model as a file in the folder: as published, or else converted to ONNX."""
    suffix = Path(task.path).suffix
    path = folder / f"float{suffix if suffix in FORMATS else '.onnx'}"
    if not path.exists():
        partial = path.with_stem("partial")
        if suffix in FORMATS:
            shutil.copyfile(task.path, partial)
        else:
            build(task.path, "onnx", partial, **task.config)
        partial.rename(path)
    return path


def _ours(mode, **options):
    def quantize(source, samples, destination):
        FILES[source.suffix](source).write(destination)
        target = {f"{FORMATS[source.suffix]}-{mode}": options}
        build(destination, target, destination, data={"calibration": samples})

    return quantize


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        arrays = dict(np.load(samples))
        count = len(next(iter(arrays.values())))
        rows = range(0, count, max(1, count // STOCK_SAMPLES))
        self.calls = ({name: array[row, ...] for name, array in arrays.items()} for row in rows)

    def get_next(self):
        return next(self.calls, None)


def _stock_static(source, samples, destination):
    quantization.quantize_static(
        source, destination, _Reader(samples), activation_type=quantization.QuantType.QUInt8
    )


def _stock_dynamic(source, samples, destination):
    quantization.quantize_dynamic(source, destination, op_types_to_quantize=["MatMul", "LSTM"])


def quantizers(suffix, large):
    """Return functions of the float model, its samples and a destination, by their labels."""
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer gives advice on every call.
    set_default_logger_severity(3)
    found = {
        "dynamic": _ours("dynamic"),
        "weight-only-8": _ours("weight-only"),
        "weight-only-4": _ours("weight-only", weights="int4"),
    }
    if not large:
        found["static"] = _ours("int8")
    if not large and suffix == ".onnx":
        found |= {"stock-static-per-tensor": _stock_static, "stock-dynamic": _stock_dynamic}
    return found
