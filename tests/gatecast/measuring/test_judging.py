"""A verdict rests on the models, and not on how or when their outputs were judged."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast.measuring.model_process import Subject
from gatecast.workflows.compare import compare
from tests.support.models import LiteRtBuilder, OnnxBuilder
from tests.support.project import passed, stages

CONFIG = """
model: net.onnx
data: {evaluation: set.npz}
stages: [{verify: {metric: "own.py:counted"}}]
gate: {latency: "off"}
regression: {mode: enforce}
"""


def counter(project, threshold):
    """Lists the places over a threshold, so that other weights give another length."""
    net = OnnxBuilder(1, 16)
    places = net.op("NonZero", net.op("Greater", net.input, np.float32(threshold)))
    net.save(project.folder / "net.onnx", net.op("Cast", places, to=1), 2, "found")
    x = np.random.default_rng(0).standard_normal((20, 16), np.float32)
    np.savez(project.folder / "set.npz", x=x, labels=(x > 0).sum(axis=1))
    project.write("own.py", "def counted(out, _, label): return float(out['y'].shape[1] == label)")


def test_a_regression_is_scored_where_new_weights_give_outputs_of_other_lengths(project):
    counter(project, 0)
    passed(project.run(CONFIG))
    counter(project, 1)
    (build,) = project.run().builds
    assert build.status == "rejected"
    assert "own.py:counted fell from 1 to 0" in build.message


def test_a_failure_in_judging_is_an_error_and_no_verdict(project, monkeypatch):
    counter(project, 0)
    call = Subject._call

    def cutting(subject, function, *given, **arguments):
        if function.endswith(":compare"):
            arguments["baseline"].write_bytes(b"half a record")
        return call(subject, function, *given, **arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Subject, "_call", cutting)
        (build,) = project.run(CONFIG).builds
    assert build.status == "error"
    assert "could not be judged" in build.message and "does not run" not in build.message
    assert stages(passed(project.run()))["verify"].fidelity["samples"] == 20


def recurrent(path, keep):
    net, eye = LiteRtBuilder(1, 4), np.eye(4, dtype=np.float32)
    state = net.model.add_tensor("state", (1, 4))
    net.model.tensors[state].isVariable = True
    weights = (eye, keep * eye, np.zeros(4, np.float32))
    return net.save(path, net.op("RNN", net.input, *weights, state, options=schema.RNNOptionsT()))


def test_a_fused_layer_keeps_its_state_where_the_config_says_so(project):
    exact, leaky = (recurrent(project.folder / f"{keep}.tflite", keep) for keep in (0.9, 0.8))
    untimed, inside = {"latency": "off"}, ["state=internal"]
    assert compare(exact, leaky, untimed).verdict == "pass"
    assert compare(exact, exact, untimed, None, inside).verdict == "pass"
    assert "outputs" in compare(exact, leaky, untimed, None, inside).failures
