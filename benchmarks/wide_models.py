"""The models that several parts of `wide` build."""

import json
import shutil
from pathlib import Path

import numpy as np

from gatecast_stages.artifact import Signature
from tests.support.models import OnnxBuilder, litert_classifier, onnx_classifier

SAMPLES = 128
ANY_SPEED = {"latency": "warn"}
"""A tiny model gains nothing from int8, and a rejection would cut its flow short."""


def tiny(bench, format, *targets):
    build = onnx_classifier if format == "onnx" else litert_classifier
    model = build(bench.folder / f"tiny.{format.replace('litert', 'tflite')}", side=32)
    data = {"calibration": bench.photographs(SAMPLES), "image": "0..1"}
    return {"model": model, "data": data, "targets": targets, "gate": ANY_SPEED}


def mobile(bench, side=128, classes=100):
    """Twelve inverted residual blocks at four sizes, with seeded weights."""
    net, before = OnnxBuilder(1, 3, side, side, seed=7), 16
    x = net.op("Relu", net.conv(net.input, 3, before))
    for width in (24, 48, 96, 192):
        x = net.conv(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), before, width, 1)
        for _ in range(3):
            y = net.op("Relu", net.conv(x, width, wide := 4 * width, 1))
            y = net.op("Relu", net.conv(y, wide, wide, groups=wide))
            x = net.op("Add", x, net.op("Mul", net.conv(y, wide, width, 1), np.float32([0.25])))
        before = width
    model = net.save(bench.folder / "mobile.onnx", net.head(x, before, classes), 1, classes)
    return {"model": model, "data": {"calibration": bench.photographs(SAMPLES), "image": "0..1"}}


def exported(bench, model):
    """A hub model's ONNX file, with its preprocessing and its signature."""
    given = {"calibration": bench.photographs(SAMPLES)}
    run = bench.run(model=model, data=given, targets=["onnx"], gate={"latency": "off"})
    published = Path(run.result["builds"][0]["artifact"])
    manifest = json.loads((bench.folder / published).with_name("manifest.json").read_text())
    file = shutil.copyfile(bench.folder / published, bench.folder / "exported.onnx")
    return file, manifest["image"], Signature(**manifest["model"]["signature"])
