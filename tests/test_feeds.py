"""What is said about data that the model does not explain."""

from PIL import Image

from tests.models import onnx_classifier
from tests.project import passed


def test_pictures_with_no_stated_normalisation_give_a_warning(project):
    onnx_classifier(project.folder / "tiny.onnx")
    Image.new("RGB", (16, 16), "teal").save(project.folder / "one.png")
    config = "model: tiny.onnx\ndata: {calibration: one.png}\nstages: [optimize]"
    (warning,) = passed(project.run(config, "gate.latency=off")).warnings
    assert "Set data.image" in warning
    assert not passed(project.run(config, "gate.latency=off", "data.image={}")).warnings
