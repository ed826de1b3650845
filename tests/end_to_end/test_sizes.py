"""Models are measured at the sizes and values of their data."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from gatecast.gate.sizes import second_size, sizes_for
from gatecast_stages.artifact import Signature, TensorSpec
from tests.support.project import passed, stages

HEAD = '<ir_version: 9, opset_import: ["" : 17]>'
# It runs at a height of 6 alone, and every free axis has one name.
READER = """g (float[n, n, n] x) => (float[?, ?, 1] y) <float[6, 1] w = {1, 2, 3, 4, 5, 6}> {
    t = Transpose <perm = [0, 2, 1]> (x)
    u = Identity(t)
    y = MatMul(u, w)
}"""
# Two unlike axes share a name, and only a rate of 16000 picks a row of the table.
LISTENER = """g (float[?, t] sound, float[2, t, 1] memory, int64 rate) => (float[2, ?, 1] y)
<int64 usual = {15990}, int64 ten = {10}, float[2] table = {0, 3}> {
    above = Sub(rate, usual)
    row = Div(above, ten)
    gain = Gather(table, row)
    level = ReduceMean <axes = [1]> (sound)
    louder = Mul(level, gain)
    same = Identity(louder)
    y = Add(memory, same)
}"""


def prepare(project, text, **arrays):
    onnx.save(onnx.parser.parse_model(HEAD + text), project.folder / "model.onnx")
    np.savez(project.folder / "samples.npz", **arrays)
    return {"model": "model.onnx", "data": {"calibration": "samples.npz"}, "targets": ["onnx"]}


def timed(build):
    return [timing.dims for timing in stages(build)["verify"].timings]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, "f4")


def test_axes_that_share_a_name_keep_their_own_sizes(project):
    keys = prepare(project, READER, x=noise(4, 6, 40))
    build = passed(project.run(json.dumps(keys | {"gate": {"latency": "warn"}})))
    assert timed(build) == [{"n": 1, "dim1": 6, "dim2": 40}, {"n": 2, "dim1": 6, "dim2": 48}]


@pytest.mark.parametrize("role", ["calibration", "evaluation"])
def test_values_come_from_the_samples_and_given_sizes_rule(project, role):
    arrays = {"sound": noise(4, 64), "memory": noise(4, 2, 1, 1), "rate": [16000] * 4}
    keys = prepare(project, LISTENER, **arrays) | {"data": {role: "samples.npz"}}
    keys["targets"] = [{"onnx": {"package": {"archive": False}}}]
    keys["gate"] = {"latency": "warn", "dims": {"batch": [1, 3]}}
    build = passed(project.run(json.dumps(keys)))
    assert timed(build) == [
        {"batch": 1, "t": 64, "memory[1]": 1},
        {"batch": 3, "t": 96, "memory[1]": 3},
    ]
    usage = build.artifact.with_name("usage.py")
    assert "y (2, 1, 1)" in subprocess.check_output([sys.executable, usage], text=True)


def test_a_source_that_refuses_generated_inputs_is_told_what_to_give(project):
    keys = prepare(project, READER, x=noise(4, 6, 40)) | {"data": {}, "gate": {"latency": "off"}}
    result = project.run(json.dumps(keys))
    advice = "at n 1, dim1 32, dim2 32. Give real samples with --data, or sizes that it takes"
    assert (result.exit_status, advice in result.builds[0].message) == (2, True)
    passed(project.run(json.dumps(keys | {"gate": {"latency": "off", "dims": {"dim1": [6]}}})))


def test_a_source_that_does_not_load_is_not_told_to_give_sizes(project):
    text = "g (float[n, 4] x) => (float[n, 4] y) { t = Nothing(x)\n y = Identity(t) }"
    (build,) = project.run(json.dumps(prepare(project, text) | {"data": {}})).builds
    assert "does not run" in build.message and "--data" not in build.message


def test_a_size_that_the_source_refuses_does_not_count():
    first = {"batch": 1, "height": 48, "width": 320}
    second = second_size(first, first | {"width": 400}, lambda dims: dims["height"] == 48)
    assert second == {"batch": 2, "height": 48, "width": 400}
    assert second_size(first, first, lambda _: False) == first
    spec = TensorSpec(name="x", dtype="float32", shape=tuple(first))
    assert sizes_for(Signature(inputs=(spec,), outputs=()), {}, [first, first]) == [first]


@pytest.mark.long
def test_a_module_with_a_long_window_is_traced_at_a_length_that_it_takes(project):
    project.write("net.py", "import torch\nbuild = lambda: torch.nn.Conv1d(1, 2, 400, 160)\n")
    project.samples("sound.npy", 4, 1, 4000)
    keys = {"model": "python:net.py:build", "inputs": {"input": {"shape": [1, 1, "samples"]}}}
    keys |= {"data": {"calibration": "sound.npy"}, "targets": ["onnx"], "gate": {"latency": "warn"}}
    assert timed(passed(project.run(json.dumps(keys)))) == [{"samples": 4000}, {"samples": 4480}]
