"""What the gates catch on the way out of PyTorch."""

import json

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.support.models import infer
from tests.support.project import passed, stages

EDITS = """
    import shutil
    import torch

    def copy(source, destination):
        shutil.copy(source, destination)

    def wrapped(change):
        class Edited(torch.nn.Module):
            def __init__(self, inner):
                super().__init__()
                self.inner = inner

            def forward(self, x):
                return change(self.inner(x)[0])

        def edit(source, destination):
            program = torch.export.load(source)
            edited = torch.export.export(Edited(program.module()), program.example_inputs[0])
            torch.export.save(edited, destination)

        return edit

    same = wrapped(lambda y: y * 1)
    shift = wrapped(lambda y: y + 1)
    slow = wrapped(lambda y: y + 0 * (y.sum() * torch.ones(300, 300) @ torch.ones(300, 300)).mean())
"""


def edited(project, function, gate):
    project.write("edits.py", EDITS)
    return project.run(f"""
        model: python:nets.py:classifier
        inputs: {{x: {{shape: [1, 3, 16, 16]}}}}
        gate: {{latency: off}}
        stages:
          - python: {{call: "edits.py:{function}", id: mine, gate: {gate}}}
          - export: {{to: onnx}}
    """)


@pytest.mark.parametrize(("function", "check"), [("slow", "latency"), ("shift", "outputs")])
def test_a_harmful_python_stage_before_export_is_named(project, function, check):
    result = edited(project, function, "{latency: enforce}" if check == "latency" else "{}")
    assert (result.exit_status, result.builds[0].stopped_at) == (3, "mine")
    assert stages(result.builds[0])["mine"].failed_checks == (check,)


def test_a_harmless_python_stage_before_export_passes(project):
    assert stages(passed(edited(project, "copy", "{latency: enforce}")))["mine"].ratio == 1
    assert stages(passed(edited(project, "same", "{}")))["mine"].fidelity


def test_a_traced_in_size_is_caught_and_the_other_exporter_repairs_it(project):
    config = "model: python:nets.py:Averaging\ninputs: {x: {shape: [batch, 6]}}\ntargets: [onnx]"
    caught = project.run(config, "gate.latency=off", "gate.repair=false")
    assert (caught.exit_status, caught.builds[0].stopped_at) == (3, "export")
    build = passed(project.run(config, "gate.latency=off"))
    assert stages(build)["export"].verdict == "repaired"
    assert stages(build)["export"].repairs == ("export-with-dynamo",)
    np.testing.assert_allclose(infer(build.artifact, np.ones((3, 6), np.float32))[0], [2, 2, 2])


def test_litert_keeps_a_free_batch_and_free_sides(project):
    inputs = "inputs: {x: {shape: [batch, 3, height, width]}}"
    config = f"model: weights.safetensors\narchitecture: python:nets.py:classifier\n{inputs}"
    build = passed(project.run(f"{config}\ntargets: [litert]\ngate: {{latency: warn}}"))
    (details,) = Interpreter(str(build.artifact)).get_input_details()
    assert list(details["shape_signature"]) == [-1, 3, -1, -1]
    expected = np.load("classifier.npz")
    np.testing.assert_allclose(
        infer(build.artifact, expected["x"])[0], expected["arr_0"], atol=1e-5
    )


@pytest.mark.long
def test_a_number_with_a_factor_is_added_at_a_free_size(project):
    config = "model: python:nets.py:Shifting\ninputs: {x: {shape: [batch, 4]}}"
    build = passed(project.run(f"{config}\ntargets: [litert]\ngate: {{latency: off}}"))
    np.testing.assert_allclose(infer(build.artifact, np.ones((3, 4), "f4"))[0], np.full((3, 4), 3))


def test_a_dimension_that_litert_cannot_keep_free_is_not_fixed_silently(project):
    config = "model: python:nets.py:Pooling\ninputs: {x: {shape: [batch, 3, 8, 8]}}"
    (build,) = project.run(f"{config}\ntargets: [litert]\ngate: {{repair: false}}").builds
    assert (build.status, build.stopped_at) == ("error", "export")
    assert "cannot keep batch free" in build.stages[-1].cause
    assert "x: {shape: [1, 3, 8, 8], dtype: float32}" in build.stages[-1].cause


@pytest.mark.long
def test_what_litert_torch_cannot_export_goes_through_onnx(project):
    config = "model: python:nets.py:Selecting\ninputs: {x: {shape: [2, 3]}}\ntargets: [litert]"
    build = passed(project.run(config, "gate.latency=off"))
    assert "went by torchscript, onnx-tf, tflite-converter" in build.warnings[-1]
    x = np.float32([[1, -2, 3], [-4, 5, -6]])
    assert infer(build.artifact, x)[0].tolist() == [1, 3, 5]
    assert infer(build.artifact, -np.abs(x))[0].shape == (0,)


def test_an_unsupported_op_is_named(project):
    config = "model: python:nets.py:Bessel\ninputs: {x: {shape: [1, 8]}}\ntargets: [onnx]"
    (build,) = project.run(config, "gate.repair=false").builds
    assert (build.status, build.stopped_at) == ("error", "export")
    assert "bessel_j0" in build.stages[-1].cause
    assert build.stages[-1].log.exists()


def test_a_model_quantized_by_pt2e_keeps_its_ranges(project):
    result = project.run("model: pt2e.pt2\ntargets: [litert, onnx]\ngate: {latency: off}")
    scale = pytest.approx(json.loads((project.folder / "pt2e.json").read_text()))
    tensors = Interpreter(str(passed(result).artifact)).get_tensor_details()
    assert scale in [tensor["quantization"][0] for tensor in tensors if tensor["dtype"] == np.int8]
    weights = onnx.load(result.builds[1].artifact).graph.initializer
    assert scale in [onnx.numpy_helper.to_array(w).item() for w in weights if not w.dims]


def test_pt2e_quantizes_the_source_and_is_held_against_float_litert(project):
    project.samples("samples.npy", 16, 3, 16, 16)
    result = project.run("""
        model: python:nets.py:separable
        inputs: {x: {shape: [1, 3, 16, 16]}}
        data: {calibration: samples.npy}
        targets: [litert-int8: {via: pt2e}, litert-dynamic: {via: pt2e, keep_float: [depthwise]}]
        gate: {latency: off, tolerance: 3}
    """)
    assert stages(passed(result))["quantize"].facts["samples"] == 16
    for build, depthwise in zip(result.builds, (np.int8, np.float32), strict=True):
        tensors = Interpreter(str(build.artifact)).get_tensor_details()
        weights = {tuple(tensor["shape"]): tensor["dtype"] for tensor in tensors}
        assert (weights[64, 1, 1, 64], weights[1, 5, 5, 64]) == (np.int8, depthwise)
