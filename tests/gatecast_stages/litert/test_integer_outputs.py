"""An integer output whose last op has to compute in float."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.support.models import LiteRtBuilder, infer
from tests.support.stages import quantized


@pytest.mark.parametrize("io", ["uint8", "int8"])
def test_a_quotient_is_rounded_after_its_division(tmp_path, io):
    net = LiteRtBuilder(1, 4, 4, 3)
    x = net.conv(net.input, 8, relu=True)
    size = net.op("ADD", x, np.float32([1]))
    path = net.save(tmp_path / "m.tflite", net.op("DIV", x, size))
    samples = np.random.default_rng(0).standard_normal((32, 4, 4, 3)).astype(np.float32)
    np.save(tmp_path / "s.npy", samples)
    result = quantized(path, tmp_path / "s.npy", mode="static", io=io)
    model = Interpreter(str(result))
    (step, zero), (last_step, last_zero) = (
        ends[0]["quantization"] for ends in (model.get_input_details(), model.get_output_details())
    )
    given = np.round(samples[:1] / step + zero).clip(np.iinfo(io).min, np.iinfo(io).max)
    found = np.asarray(infer(result, given.astype(io)))
    assert found.dtype == io
    real = (found.astype(np.float32) - last_zero) * last_step
    assert np.abs(real - infer(path, samples[:1])).mean() < 0.01
