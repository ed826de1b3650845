"""Every kind of source to every target, against what the source's own framework computes."""

from itertools import product

import numpy as np
import onnx
import pytest

from tests.support.models import infer, litert_classifier, onnx_classifier

SOURCES = {
    "keras-3": ("model: keras3.keras", "keras3"),
    "keras-3-h5": ("model: keras3.h5", "keras3"),
    "keras-2": ("model: keras2.keras", "keras2"),
    "keras-2-h5": ("model: keras2.h5", "keras2"),
    "saved-model": ("model: two_signatures", "embed"),
    "saved-model-1": ("model: version1", "version1"),
    "frozen-graph": ("model: training.pb", "training"),
    "frozen-graph-2": ("model: branching.pb", "branching"),
    "litert-signatures": ("model: two_signatures.tflite\nsignature: score", "score"),
    "litert": ("model: tiny.tflite", "tiny.tflite"),
    "onnx-external-data": ("model: external.onnx", "external.onnx"),
}
"""The start of a config, and the name of its reference outputs."""
FLOAT = ("onnx", "litert", "saved-model")
QUANTIZED = tuple(
    f"{format}-{mode}"
    for format in ("onnx", "litert")
    for mode in ("int8", "dynamic", "weight-only", "float16")
)
QUICK = {("keras-3", "litert-int8"), ("frozen-graph", "onnx-int8"), ("litert", "onnx-dynamic")}
NOTHING_TO_QUANTIZE = {
    ("saved-model", "onnx-dynamic"),
    *product(("saved-model-1", "frozen-graph-2"), ("onnx-weight-only", "onnx-float16")),
}
"""The first has only convolutions, and the others only a few dozen weights."""


@pytest.fixture(autouse=True)
def plain_sources(shop):
    if (shop.folder / "tiny.tflite").exists():
        return
    external = onnx_classifier(shop.folder / "external.onnx", batch="batch")
    onnx.save(onnx.load(external), external, save_as_external_data=True, location="weights.bin")
    litert = litert_classifier(shop.folder / "tiny.tflite")
    for path, shape in ((external, (3, 3, 16, 16)), (litert, (1, 16, 16, 3))):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.savez(f"{path}.npz", **{"in x": x, "out y": infer(path, x)[0]})


def cases():
    for source in SOURCES:
        for target in (*FLOAT, *QUANTIZED):
            quick = target in FLOAT or (source, target) in QUICK
            yield pytest.param(source, target, marks=() if quick else pytest.mark.long)


@pytest.mark.parametrize(("source", "target"), list(cases()))
def test_a_source_reaches_a_target_with_its_signature_and_outputs(shop, source, target):
    start, reference = SOURCES[source]
    inputs, outputs = shop.reference(reference)
    np.savez(shop.folder / "samples.npz", **inputs)
    config = f"{start}\ntargets: [{target}]\ndata: {{calibration: samples.npz}}"
    if (source, target) in NOTHING_TO_QUANTIZE:
        assert shop.build(config)[0].result.decisive.failed_checks == ("weights",)
        return
    (built,) = shop.passed(config, "latency: warn, time_limit: 120, samples: 1, min_cosine: 0.97")

    own, signature = shop.load(config).model.signature, built.model.signature
    assert [(s.name, s.dtype) for s in signature.inputs] == [
        (name, array.dtype.name) for name, array in inputs.items()
    ]
    assert [spec.name for spec in signature.outputs] == list(outputs)
    assert signature.free_dims == own.free_dims
    # At other sizes than any that the gate ran.
    for found, expected in zip(shop.infer(built.model, inputs), outputs.values(), strict=True):
        tolerance = 1e-4 if target in FLOAT else 0.2
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


def test_pytorch_reaches_a_saved_model_and_is_published(project):
    project.write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = torch.nn.Conv2d(3, 8, 3, padding=1)

            def forward(self, pixels, gain):
                x = torch.nn.functional.hardswish(self.conv(pixels))
                return {"pooled": x.mean((2, 3)) * gain, "map": x}
        """,
    )
    inputs = "{pixels: {shape: [batch, 3, 8, 8]}, gain: {shape: [batch, 1]}}"
    config = f"model: python:net.py:Net\ninputs: {inputs}\ntargets: [saved-model]"
    (build,) = project.run(f"{config}\ngate: {{latency: warn}}").builds
    assert build.status == "passed", build.message
    assert [stage.id for stage in build.stages] == ["export", "convert", "verify"]
    assert build.artifact == project.out / "model" / "saved-model" / "latest" / "saved_model"
    assert (build.artifact / "saved_model.pb").is_file()
    assert [timing.dims for timing in build.stages[-1].timings] == [{"batch": 1}, {"batch": 4}]
