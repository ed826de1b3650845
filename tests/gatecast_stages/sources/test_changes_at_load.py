"""What `load` rewrites is held against the file, wherever that runs. Each fault here is planted."""

import numpy as np
import pytest

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.litert.custom_ops import lowering
from gatecast_stages.metrics.trial import check_change
from gatecast_stages.onnx import optimize
from gatecast_stages.onnx.loading import versions
from tests.gatecast_stages.litert.test_custom_ops import SHAPE, enlarged
from tests.gatecast_stages.sources.test_published_onnx import parsed
from tests.support.models import LiteRtBuilder
from tests.support.stages import loaded

BRANCHED = """(float[n,length] x, bool on) => (float[n,length] y) {
    y = If<
        then_branch = a () => (float[n,length] p) {p = Tanh(x)},
        else_branch = b () => (float[n,length] q) {q = Abs(x)}
    >(on)
}"""


def spoil(monkeypatch, module, name):
    """Has a rewrite turn each Tanh into a Sigmoid."""
    rewrite = getattr(module, name)

    def spoilt(*arguments):
        model = rewrite(*arguments)
        for node in (node for node in model.graph if node.op_type == "Tanh"):
            node.op_type = "Sigmoid"
        return model

    monkeypatch.setattr(module, name, spoilt)


def test_a_change_of_opset_is_checked(tmp_path, monkeypatch):
    graph = "(float[n,4] x) => (float[n,4] y) {y = Tanh(x)}"
    path = parsed(tmp_path, graph, 'ir_version: 3, opset_import: ["": 6]')
    assert loaded(path)[1].warnings
    spoil(monkeypatch, versions, "with_opset")
    with pytest.raises(InputError, match="to opset 7, but then gives other outputs"):
        loaded(path)


def test_an_output_of_strings_does_not_break_the_check():
    spec = TensorSpec(name="x", dtype="float32", shape=(1,))
    signature = Signature(inputs=(spec,), outputs=())

    def saying(word):
        return lambda: lambda inputs: [np.array([word], object)]

    check_change(signature, saying("cat"), saying("cat"), "it {}")
    with pytest.raises(InputError, match="it gives other outputs"):
        check_change(signature, saying("cat"), saying("dog"), "it {}")


def test_the_folding_of_a_fixed_input_is_checked(tmp_path, monkeypatch):
    path, inputs = parsed(tmp_path, BRANCHED), {"on": {"value": 1}}
    loaded(path, inputs=inputs)
    spoil(monkeypatch, optimize, "slimmed")
    with pytest.raises(InputError, match="folded, the model gives other outputs"):
        loaded(path, inputs=inputs)


@pytest.mark.parametrize(("size", "padding"), [(2, 1), (3, 1), (4, 1), (3, 2)])
def test_the_lowering_of_a_custom_op_is_checked(tmp_path, monkeypatch, size, padding):
    net, path = LiteRtBuilder(*SHAPE), tmp_path / "m.tflite"
    net.model.subgraph.outputs = [enlarged(net, net.input, size, padding)]
    net.model.write(path)
    loaded(path)
    lower = lowering._LOWERINGS[key := ("Convolution2DTransposeBias", 1)]

    def spoilt(tape, op, options):
        op.inputs = [*op.inputs[:2], tape.model.add_constant("bias", net.normal(4, fan_in=1))]
        return lower(tape, op, options)

    monkeypatch.setitem(lowering._LOWERINGS, key, spoilt)
    with pytest.raises(InputError, match="replaced, the model gives other outputs"):
        loaded(path)
