"""The ops that LiteRT lacks compute there what they do in ONNX Runtime, at any free size."""

import numpy as np
import onnx
import pytest

from gatecast_stages.litert.model import describe
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from tests.gatecast_stages.tensorflow.lowered_models import MODELS
from tests.gatecast_stages.tensorflow.many_conversions import convert_all
from tests.support.models import infer

SIZES = (
    {"n": 1, "m": 4, "frames": 1},
    {"n": 3, "m": 7, "frames": 1},
    {"n": 7, "m": 5, "frames": 1},
)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("lowered") for name in MODELS}
    for name, folder in folders.items():
        onnx.save(MODELS[name], folder / "source.onnx")
    convert_all(list(folders.values()))
    return folders


@pytest.mark.parametrize("name", MODELS)
def test_a_lowered_model_gives_the_sources_outputs(folders, name):
    folder, dims = folders[name], MODELS[name].graph.input[0].type.tensor_type.shape.dim
    assert [error.read_text() for error in folder.glob("error.txt")] == []
    for seed, sizes in enumerate(SIZES):
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in dims]
        x = np.random.default_rng(seed).standard_normal(shape, np.float32)
        x = np.abs(x) * (-1) ** seed if name == "branch" else x
        (expected,), (found,) = (infer(folder / f, x) for f in ("source.onnx", "model.tflite"))
        tolerance = 1e-4 * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, atol=tolerance, strict=True)


def test_slices_and_uneven_strides_stay_channels_last_and_run_without_xnnpack(folders):
    folder = folders["layers that keep their layout"]
    assert describe(folder / "model.tflite").ops["TRANSPOSE"] == 2
    plain = LiteRtRunner(folder / "model.tflite", RuntimeSettings(options={"delegate": False}))
    x = np.random.default_rng(0).standard_normal((2, 4, 5, 6), np.float32)
    np.testing.assert_allclose(plain.run([x])[0], infer(folder / "source.onnx", x)[0], atol=1e-4)
