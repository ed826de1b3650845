"""Float models whose weights are stored in float16, or sparse."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnxruntime.transformers.float16 import convert_float_to_float16

from gatecast.workflows.compare import compare
from gatecast_stages.litert.unpacking import read_unpacked
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.onnx.model import describe, write
from tests.support.models import (
    CLASSIFIERS,
    LiteRtBuilder,
    classifier_project,
    infer,
    onnx_classifier,
)
from tests.support.project import passed, stages

OFF = "gate: {latency: off}\n"


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_model_with_float16_weights_is_a_float_model(project, format):
    start = classifier_project(project, format) + OFF
    half = passed(project.run(f"{start}targets: [{format}-float16]")).artifact
    source = project.folder / CLASSIFIERS[format][1]
    assert compare(source, half, {"latency": "off", "min_sqnr_db": 120}).verdict == "pass"

    source.write_bytes(half.read_bytes())
    result = project.run(f"{start}targets: [{format}, {format}-float16, {format}-int8]")
    passed(result)
    plain, again, integer = (build.artifact.stat().st_size for build in result.builds)
    assert max(plain, again) < 1.02 * source.stat().st_size
    assert integer < 0.9 * plain
    assert stages(result.builds[2])["quantize"].quantized_share == 1


def test_its_copies_are_held_to_the_float_standard(project):
    paths = []
    for gain in (1, 1.02):
        net = LiteRtBuilder(1, 16)
        weights = net.op("DEQUANTIZE", (gain * net.normal(8, 16)).astype(np.float16))
        y = net.op("FULLY_CONNECTED", net.input, weights, -1, shape=(1, 8))
        paths.append(net.save(project.folder / f"{gain}.tflite", y))
    assert "signal-to-noise ratio is 34 dB" in compare(*paths, {"latency": "off"}).cause


@pytest.mark.parametrize("float_ends", [True, False])
def test_float16_arithmetic_is_widened_and_keeps_its_interface(tmp_path, float_ends):
    model = onnx.load(onnx_classifier(path := tmp_path / "net.onnx"))
    onnx.save(convert_float_to_float16(model, keep_io_types=float_ends), path)
    editor = OnnxEditor(path)
    write(editor.model, wide := tmp_path / "wide.onnx")
    assert not editor.graph.quantized
    assert describe(wide).signature == describe(path).signature
    assert {weights.dtype for weights in describe(wide).weights} == {"float32"}
    sample = np.ones((1, 3, 16, 16), np.float32 if float_ends else np.float16)
    np.testing.assert_allclose(infer(wide, sample), infer(path, sample), atol=0.02)


def sparse_model(path, block, dtype):
    """One dense layer, whose rows keep about half of their runs of `block` weights."""
    net = LiteRtBuilder(1, 32)
    runs = net.normal(16, 32 // block, block).astype(dtype)
    kept = net.random.random(runs.shape[:2]) < 0.5
    stored = net.model.add_constant("sparse", runs[kept])
    net.model.set_shape(stored, (16, 32))
    vector = schema.SparseIndexVector.Int32Vector
    columns = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0,
        vector, schema.Int32VectorT([0, *kept.sum(axis=1).cumsum().tolist()]),
        vector, schema.Int32VectorT(kept.nonzero()[1].tolist()),
    )  # fmt: skip
    levels = [schema.DimensionMetadataT(denseSize=16), columns]
    levels += [schema.DimensionMetadataT(denseSize=block)] * (block > 1)
    order = list(range(len(levels)))
    net.model.tensors[stored].sparsity = schema.SparsityParametersT(order, order[1:-1], levels)
    weights = net.op("DENSIFY", stored)
    net.model.tensors[weights].type = net.model.tensors[stored].type
    weights = net.op("DEQUANTIZE", weights) if dtype == "float16" else weights
    return net.save(path, net.op("FULLY_CONNECTED", net.input, weights, -1, shape=(1, 16)))


@pytest.mark.parametrize(("block", "dtype"), [(1, "float32"), (4, "float32"), (4, "float16")])
def test_sparse_weights_are_expanded_as_the_runtime_does(tmp_path, block, dtype):
    model = read_unpacked(path := sparse_model(tmp_path / "sparse.tflite", block, dtype))
    model.write(dense := tmp_path / "dense.tflite")
    assert list(map(model.type_of, model.ops)) == ["FULLY_CONNECTED"]
    sample = np.random.default_rng(0).standard_normal((1, 32), np.float32)
    np.testing.assert_allclose(infer(dense, sample), infer(path, sample), atol=1e-5)


def test_sparse_weights_are_quantized(project):
    sparse_model(project.folder / "net.tflite", 4, "float32")
    project.samples("samples.npy", 24, 32)
    start = f"model: net.tflite\ndata: {{calibration: samples.npy}}\n{OFF}"
    build = passed(project.run(f"{start}targets: [litert-weight-only]"))
    assert stages(build)["quantize"].quantized_share == 1
