import json

import numpy as np
import onnx
import pytest

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import InputError
from tests.support.models import CLASSIFIERS, LiteRtBuilder, OnnxBuilder, classifier_project, infer
from tests.support.project import passed, stages

pytestmark = pytest.mark.parametrize("format", ["onnx", "litert"])
OFF = "gate: {latency: off}\n"


def graph_at(path, format):
    return resolve(format_named(format).editor)(path).graph


def weight_types(path, format):
    """Signed and unsigned types count as one."""
    stored = resolve(format_named(format).describe)(path).weights
    return {weights.dtype.removeprefix("u") for weights in stored}


def test_every_mode_stores_its_weights_in_the_type_it_names(project, format):
    modes = {"int8": "int8", "dynamic": "int8", "weight-only": "int8", "float16": "float16"}
    targets = ", ".join(f"{format}-{mode}" for mode in modes)
    start = classifier_project(project, format)
    result = project.run(f"{start}{OFF}targets: [{targets}]")
    passed(result)
    for build, (mode, dtype) in zip(result.builds, modes.items(), strict=True):
        convolutions_stay = {"float32"} if (format, mode) == ("onnx", "dynamic") else set()
        assert weight_types(build.artifact, format) == {dtype} | convolutions_stay


def test_int4_is_smaller_and_int16_closer(project, format):
    start = classifier_project(project, format) + OFF
    both = f"{start}targets: [{format}-weight-only, {format}-int8]"
    weights8, static8 = (stages(build)["quantize"] for build in project.run(both).builds)
    result = project.run(
        None,
        f"targets.{format}-weight-only.weights=int4",
        f"targets.{format}-int8.activations=int16",
        "gate.tolerance=100",
    )
    passed(result)
    weights4, static16 = (stages(build)["quantize"] for build in result.builds)
    assert weight_types(result.builds[0].artifact, format) == {"int4", "int8"}
    assert weights4.size_bytes < 0.85 * weights8.size_bytes
    assert (
        static16.fidelity["outputs"]["y"]["sqnr_db"] > static8.fidelity["outputs"]["y"]["sqnr_db"]
    )


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_io_works_with_the_manifests_scales(project, format, io):
    start = classifier_project(project, format) + OFF
    path = passed(
        project.run(f"{start}targets: [{format}-int8: {{io: {io}, integer_only: true}}]")
    ).artifact
    signature = json.loads(path.with_name("manifest.json").read_text())["model"]["signature"]
    (x,), (y,) = signature["inputs"], signature["outputs"]
    assert (x["name"], x["dtype"], y["name"], y["dtype"]) == ("x", io, "y", io)
    sample = np.load(project.folder / "samples.npy")[:1]
    levels = np.rint(sample * x["encoding"]["scale"][0] + x["encoding"]["offset"][0])
    (output,) = infer(path, levels.clip(np.iinfo(io).min, np.iinfo(io).max).astype(io))
    assert output.dtype == io
    found = (output - y["encoding"]["offset"][0]) / y["encoding"]["scale"][0]
    np.testing.assert_allclose(
        found, infer(project.folder / CLASSIFIERS[format][1], sample)[0], atol=0.15
    )


def test_integer_only_lists_the_ops_without_an_integer_kernel(project, format):
    _, name, shape = CLASSIFIERS[format]
    if format == "onnx":
        net = OnnxBuilder(1, *shape)
        net.save(
            project.folder / name, net.head(net.op("Sin", net.conv(net.input, 3, 8)), 8), 1, 10
        )
    else:
        net = LiteRtBuilder(1, *shape)
        net.save(project.folder / name, net.head(net.op("SIN", net.conv(net.input, 8))))
    project.samples("samples.npy", 4, *shape)
    data = "data: {calibration: samples.npy}"
    result = project.run(
        f"model: {name}\n{data}\n{OFF}targets: [{format}-int8: {{integer_only: true}}]"
    )
    (build,) = result.builds
    assert (build.stopped_at, build.artifact) == ("quantize", None)
    assert "in float: 1 sin (" in build.message.lower()


def test_exclusion_by_type_and_by_pattern(project, format):
    start = classifier_project(project, format) + OFF
    head = {"onnx": "Gemm", "litert": "FULLY_CONNECTED"}[format]
    build = passed(project.run(f"{start}targets: [{format}-int8: {{exclude: [{head}, 'conv*0']}}]"))
    graph = graph_at(build.artifact, format)
    weights = [graph.tensors[op.inputs[1]] for op in graph.ops if op.kind in ("conv", "matmul")]
    assert [w.constant and w.dtype == "float32" for w in weights] == [True, False, True]

    result = project.run(None, f"targets.{format}-int8.exclude=[nothing*]")
    assert result.exit_status == 2
    assert '"nothing*" matches no op' in result.builds[0].message


def test_a_model_that_arrives_quantized_keeps_its_ranges(project, format):
    start = classifier_project(project, format) + OFF
    first = passed(project.run(f"{start}targets: [{format}-int8: {{ranges: minmax}}]")).artifact
    source = project.folder / CLASSIFIERS[format][1]
    source.write_bytes(first.read_bytes())
    sample = np.load(project.folder / "samples.npy")[:1]
    project.samples("samples.npy", 3, *CLASSIFIERS[format][2], seed=1)
    again = passed(project.run(f"{start}targets: [{format}-int8]")).artifact
    np.testing.assert_array_equal(infer(again, sample)[0], infer(source, sample)[0])
    with_io = passed(project.run(None, f"targets.{format}-int8.io=uint8", "gate.tolerance=5"))
    assert stages(with_io)["verify"].fidelity["outputs"]["y"]["sqnr_db"] > 35
    assert (
        "already quantized" in project.run(f"{start}targets: [{format}-float16]").builds[0].message
    )


def test_float16_arithmetic_is_for_onnx(project, format):
    start = classifier_project(project, format) + OFF
    result = project.run(f"{start}targets: [{format}-float16: {{activations: float16}}]")
    if format == "litert":
        assert result.exit_status == 2
    else:
        types = {
            v.type.tensor_type.elem_type
            for v in onnx.load(passed(result).artifact).graph.value_info
        }
        assert onnx.TensorProto.FLOAT16 in types


def test_an_option_of_another_mode_is_refused(project, format):
    start = classifier_project(project, format)
    with pytest.raises(InputError, match=r'model.yaml:3: "io: uint8" needs mode: static'):
        project.run(f"{start}targets: [{format}-dynamic: {{io: uint8}}]")
