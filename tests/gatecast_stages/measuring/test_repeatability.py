import numpy as np

from tests.support.models import OnnxBuilder
from tests.support.project import passed


def test_the_setting_that_silences_a_model_s_noise_is_found_and_works(project):
    net = OnnxBuilder(1, 3)
    noise = net.op("Mul", net.op("RandomNormalLike", net.input), np.float32([1, 0, 1]))
    y = net.op("Add", net.input, net.op("Mul", noise, net.input))
    net.save(project.folder / "net.onnx", y, 1, 3)

    def run(scales):
        np.save(project.folder / "samples.npy", np.float32([scales] * 4))
        data = "data: {calibration: samples.npy}"
        return project.run(f"model: net.onnx\ntargets: [onnx]\n{data}\ngate: {{latency: off}}")

    assert 'They do not with "x" at [0, 1.5, 0]' in run([0.6, 1.5, 0.8]).builds[0].message
    passed(run([0, 1.5, 0]))
