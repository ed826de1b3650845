"""The latency that a stage is allowed."""

import pytest

import gatecast
from gatecast.gate.budget import budget_for
from tests.support.models import onnx_dense
from tests.support.stages import described


@pytest.mark.parametrize("target", ["onnx-dynamic", "onnx-weight-only", "onnx-float16"])
@pytest.mark.parametrize(
    ("gate", "limit"),
    [
        ("", 1.15),
        ("runtime: {ssh: board}", 1.15),
        ("runtime: {browser: true}", 1.03),
        ("runtime: {browser: true}, max_ratio: 1.5", 1.5),
    ],
)
def test_a_runtime_may_allow_a_quantized_model_less(project, target, gate, limit):
    model = described(onnx_dense(project.folder / "net.onnx"))
    config = f"model: net.onnx\ntargets: [{target}]\ngate: {{{gate}}}"
    steps = gatecast.load(project.write("model.yaml", config)).chains[0].steps
    limits = {s.id: budget_for(s, steps[:n], model, model).max_ratio for n, s in enumerate(steps)}
    assert (limits["quantize"], limits["verify"]) == (limit, limit)
    assert limits["optimize"] == (1.5 if "max_ratio" in gate else 1.1)
