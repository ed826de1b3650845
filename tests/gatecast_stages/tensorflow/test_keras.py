"""Keras models with layers of their own, or with a state."""

from pathlib import Path

import numpy as np
import pytest

from gatecast_stages.errors import InputError
from tests.gatecast_stages.tensorflow.conftest import tensorflow_script

CODE = Path(__file__).with_name("own_layers.py").read_text()
NAMED = "custom_objects: own_layers.py"


@pytest.fixture(scope="module", autouse=True)
def _models(_shop):
    shop, _ = _shop
    assert tensorflow_script("make_keras.py", shop.folder).wait() == 0
    shop.project.write("own_layers.py", CODE)


def assert_as_keras(shop, model, name, factor=1):
    inputs, outputs = shop.reference(name)
    (found,) = shop.infer(model, {"x": inputs["x"][0]})
    np.testing.assert_allclose(found, factor * outputs["y"][0], atol=1e-5)


@pytest.mark.parametrize(
    "name", ["custom3.keras", pytest.param("custom2.h5", marks=pytest.mark.long)]
)
def test_custom_layers_and_functions_come_from_the_named_file(shop, name):
    for built in shop.passed(f"model: {name}\n{NAMED}\ntargets: [onnx, litert]"):
        assert_as_keras(shop, built.model, name)


def test_a_change_to_what_the_file_imports_gives_a_new_model(shop):
    config = "model: custom3.keras\ncustom_objects: changing.py\ntargets: [onnx]"
    shop.project.write("changing.py", CODE.replace("FACTOR = 2.0", "from factor import FACTOR"))
    for factor in (2, 6):
        shop.project.write("factor.py", f"FACTOR = {factor}.0")
        assert_as_keras(shop, shop.load(config).model, "custom3.keras", factor / 2)


@pytest.mark.long
def test_a_subclass_of_model_takes_its_inputs_from_the_config(shop):
    config = f"model: whole.keras\n{NAMED}\ntargets: [onnx]"
    with pytest.raises(InputError, match="does not say the shape"):
        shop.load(config)
    source = shop.load(config + "\ninputs: {x: {shape: [batch, 4]}}")
    assert_as_keras(shop, source.model, "whole.keras")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("model: custom3.keras", "an import from own_layers.*`custom_objects: layers.py`"),
        ("model: custom2.h5", "needs squash.*`custom_objects: layers.py`"),
        ("model: custom3.keras\ncustom_objects: empty.py", "define or import it in empty.py"),
        ("model: custom3.keras\ncustom_objects: absent.py", "absent.py does not exist"),
        (f"model: lambda.h5\n{NAMED}", "Lambda layer.*trust: true"),
        ("model: wrapped.h5", "Lambda layer.*trust: true"),
        (f"model: training.pb\n{NAMED}", "is for Keras files"),
        (f"model: counting.keras\n{NAMED}", "writes to a variable on each call"),
    ],
)
def test_only_the_named_file_is_run_and_a_refusal_has_its_remedy(shop, config, message):
    shop.project.write("empty.py", "")
    with pytest.raises(InputError, match=message):
        shop.load(f"{config}\ntargets: [onnx]")


@pytest.mark.parametrize(
    "name", ["stateful3.keras", pytest.param("stateful2.h5", marks=pytest.mark.long)]
)
def test_a_stateful_model_follows_keras_over_a_stream(shop, name):
    inputs, outputs = shop.reference(name)
    config = f"model: {name}\ntargets: [onnx, litert]"
    assert shop.load(config).feeds.state == {1: 1, 2: 2, 3: 3}
    for built in shop.passed(config):
        specs = built.model.signature.inputs
        assert [s.name for s in specs] == ["x", "gru_state_0", "lstm_state_0", "lstm_state_1"]
        state = [np.zeros(spec.shape, np.float32) for spec in specs[1:]]
        for frame, wanted in zip(inputs["x"], outputs["y"], strict=True):
            found, *state = shop.infer(built.model, dict(enumerate([frame, *state])))
            np.testing.assert_allclose(found, wanted, atol=1e-5)
