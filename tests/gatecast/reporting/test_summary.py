from gatecast.reporting.summary import remarks
from tests.support.models import classifier_project


def test_a_quantization_that_loses_too_much_gets_its_advice_under_any_id(project):
    gate = "gate: {latency: off, repair: false, reproducer: off, min_cosine: 1, tolerance: 1e-6}"
    stages = "stages: [{quantize: {id: shrink, mode: weight-only}}]"
    (build,) = project.run(f"{classifier_project(project, 'onnx')}{gate}\n{stages}").builds
    assert build.stopped_at == "shrink"
    assert any("raise gate.tolerance" in line for line in remarks(build))
