"""A file that computes on integers alone already is what `litert-int8` asks for."""

import numpy as np

from gatecast_stages.litert.model import describe
from tests.support.models import classifier_project
from tests.support.project import passed


def test_a_model_with_no_float_tensor_is_kept(project):
    config = classifier_project(project, "litert")
    off = "gate: {latency: off}"
    first = passed(project.run(f"{config}{off}\ntargets: [{{litert-int8: {{io: int8}}}}]"))
    (project.folder / "integer.tflite").write_bytes(first.artifact.read_bytes())
    codes = np.random.default_rng(0).integers(-128, 128, (16, 16, 16, 3), np.int8)
    np.save(project.folder / "codes.npy", codes)
    config = f"model: integer.tflite\ndata: {{calibration: codes.npy}}\n{off}\n"
    again = passed(project.run(f"{config}targets: [litert-int8]"))
    assert describe(again.artifact).ops == describe(first.artifact).ops
