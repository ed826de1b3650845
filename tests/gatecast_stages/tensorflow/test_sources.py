import shutil
import zipfile

import numpy as np
import onnx
import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.litert.flatbuffer import Flatbuffer
from tests.support.models import OnnxBuilder, onnx_classifier

TARGET = "\ntargets: [onnx]"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("model: headless.pb", r"candidates: logits\. Name them, as in `outputs: \[logits\]`"),
        ("model: training.pb\noutputs: [logit]", 'no node "logit". Did you mean "logits"'),
        ("model: training.pb\noutputs: ['logits:3']", "logits:3"),
        ("model: training.pb\ninputs: {image: {}}", 'no input "image". Did you mean "images"'),
        ("model: keras3.keras\ninputs: {id: {}}", 'no input "id". Did you mean "ids"'),
        ("model: version1\ninputs: {x: {shape: [1, 7]}}", "contradicts the model"),
        ("model: shapeless.pb", 'does not say the shape of "x"'),
        ("model: two_signatures\nsignature: scor", 'no signature "scor". Did you mean "score"'),
        ("model: two_signatures/saved_model.pb", "Name its folder"),
        ("model: two_signatures.tflite", "has the signatures score, serving_default"),
    ],
)
def test_an_unclear_source_is_refused_with_the_remedy(shop, config, message):
    with pytest.raises(InputError, match=message):
        shop.load(config + TARGET)


@pytest.mark.parametrize(
    "file",
    [
        "training.pb",
        "keras3.keras",
        "keras2.h5",
        "two_signatures.tflite",
        "two_signatures/saved_model.pb",
        "two_signatures/variables/variables.data-00000-of-00001",
    ],
)
@pytest.mark.parametrize("kept", [0, 0.1])
def test_a_truncated_file_is_named(shop, tmp_path, file, kept):
    model = file.partition("/")[0]
    (shutil.copytree if "/" in file else shutil.copy)(shop.folder / model, tmp_path / model)
    data = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(InputError, match=f"^{model}.* cut short"):
        shop.load(f"model: {tmp_path / model}{TARGET}")


@pytest.mark.parametrize(("model", "trace"), [("lambda.h5", "ran"), ("writing.pb", "written")])
def test_a_model_runs_code_only_when_trusted(shop, model, trace):
    with pytest.raises(InputError, match="trust: true"):
        shop.load(f"model: {model}{TARGET}")
    assert not (shop.folder / trace).exists()
    shop.passed(f"model: {model}\ntrust: true\nstages: [optimize, verify]")
    assert (shop.folder / trace).exists()


def edited_keras(shop, path, edit):
    with zipfile.ZipFile(shop.folder / "keras2.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in edit(files).items():
            archive.writestr(name, content)
    return f"model: {path}{TARGET}"


def with_config(old, new):
    return lambda files: files | {"config.json": files["config.json"].replace(old, new)}


PRINT = b'{"module": "builtins", "class_name": "function", "config": "print"}'


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (with_config(b'"relu"', PRINT), "an import from builtins"),
        (with_config(b'"trainable"', b'"vocabulary": "notes.txt", "t"'), "the file notes.txt"),
        (lambda files: files | {"model.weights.npz": b""}, "may be pickled"),
    ],
)
def test_a_keras_archive_runs_no_code_and_reads_no_other_file(shop, tmp_path, edit, words):
    with pytest.raises(InputError, match=f"{words}.*trust: true"):
        shop.load(edited_keras(shop, tmp_path / "edited.keras", edit))


@pytest.mark.parametrize("model", ["linked.h5", "apart.h5", "apart.keras"])
def test_hdf5_takes_no_weights_from_another_file(shop, model):
    with pytest.raises(InputError, match="kept in another file"):
        shop.load(f"model: {model}{TARGET}")


@pytest.mark.parametrize("model", ["keras2.h5", "keras3.keras"])
def test_a_suffix_may_be_in_capitals(shop, tmp_path, model):
    shutil.copy(shop.folder / model, copy := tmp_path / model.upper())
    sources = (shop.load(f"model: {path}{TARGET}").model for path in (model, copy))
    assert next(sources).signature == next(sources).signature


@pytest.mark.parametrize("link", ["assets/notes.txt", "assets.extra"])
def test_a_saved_model_takes_no_other_file_along(shop, tmp_path, link):
    shutil.copytree(shop.folder / "two_signatures", model := tmp_path / "model")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/notes.txt").write_text("not the model's")
    (model / link).parent.mkdir(exist_ok=True)
    (model / link).symlink_to(tmp_path / ("own/notes.txt" if "/" in link else "own"))
    with pytest.raises(InputError, match=r"outside its folder|link to a folder"):
        shop.load(f"model: {model}{TARGET}")


def test_an_asset_stays_in_the_saved_model_s_folder(shop):
    with pytest.raises(InputError, match=r"notes\.txt, which lies outside its folder"):
        shop.load(f"model: reaching{TARGET}")


def test_a_loop_of_tensorflow_1_reaches_onnx(shop):
    inputs, outputs = shop.reference("looping")
    (built,) = shop.passed("model: looping.pb" + TARGET)
    (found,) = shop.infer(built.model, inputs)
    np.testing.assert_allclose(found, outputs["features"], atol=1e-5)


def test_the_config_names_outputs_and_shapes(shop):
    config = (
        "model: headless.pb\noutputs: ['logits:0']\ninputs: {'images:0': {shape: [2, 8, 8, 3]}}"
    )
    for built in shop.passed(f"{config}\ntargets: [onnx, litert]"):
        specs = (*built.model.signature.inputs, *built.model.signature.outputs)
        assert list(map(str, specs)) == ["images: uint8[2, 8, 8, 3]", "logits: float32[2, 4]"]
    source = shop.load("model: shapeless.pb\ninputs: {x: {shape: [n, 5]}}" + TARGET).model
    assert str(source.signature.inputs[0]) == "x: float32[n, 5]"


def test_a_saved_model_converts_the_chosen_signature(shop):
    inputs, outputs = shop.reference("score")
    for built in shop.passed("model: two_signatures\nsignature: score\ntargets: [onnx, litert]"):
        np.testing.assert_allclose(shop.infer(built.model, inputs)[0], outputs["scores"], 1e-5)


def test_a_saved_model_takes_fixed_sizes(shop):
    config = "model: two_signatures\ninputs: {image: {shape: [batch, 10, 14, 3]}}"
    for built in shop.passed(f"{config}\ntargets: [onnx, litert]"):
        assert str(built.model.signature.outputs[1]) == "map: float32[batch, 5, 7, 8]"


def test_one_signature_of_a_litert_file_is_taken_whole(shop):
    inputs, outputs = shop.reference("embed")
    source = shop.load("model: two_signatures.tflite\nsignature: serving_default" + TARGET).model
    assert len(Flatbuffer.read(source.path).model.subgraphs) == 1
    found = zip(source.signature.outputs, shop.infer(source, inputs), strict=True)
    for spec, array in found:
        np.testing.assert_allclose(array, outputs[spec.name], atol=1e-5)


def test_a_free_dimension_is_not_fixed_silently(shop):
    (built,) = shop.build("model: recurrent.keras\ntargets: [litert]")
    assert built.result.stopped_at == "convert"
    advice = built.result.message.split("`")[1]
    assert advice == 'inputs: {"x": {shape: [1, 6, 4]}}'
    shop.passed(f"model: recurrent.keras\n{advice}\ntargets: [litert, onnx]")


def test_an_unsupported_op_is_named(shop):
    net = OnnxBuilder(1, 4, opset=26)
    net.save(shop.folder / "bits.onnx", net.op("Cast", net.op("BitCast", net.input, to=6), to=1))
    builds = [
        *shop.build("model: unsupported.pb\ntargets: [onnx, litert]"),
        *shop.build("model: bits.onnx\ntargets: [litert]"),
    ]
    for built, op in zip(builds, ("Qr", "Qr", "BitCast"), strict=True):
        assert (built.result.status, built.result.stopped_at) == ("error", "convert")
        assert op in built.result.message
        assert len(built.result.message) < 250
        assert built.result.decisive.log.is_file()


def test_a_python_stage_edits_a_saved_model_and_optimize_flattens_one(shop):
    shop.project.write(
        "edit.py",
        """
        import tensorflow as tf

        def wrap(source, destination):
            model = tf.saved_model.load(str(source))
            call = tf.function(lambda x: {"y": model.signatures["serving_default"](x=x)["y"]})
            spec = tf.TensorSpec([None, 6], tf.float32, "x")
            tf.saved_model.save(model, str(destination), call.get_concrete_function(spec))
        """,
    )
    start = "model: shapeless.pb\ninputs: {x: {shape: [batch, 6]}}"
    (built,) = shop.passed(f"{start}\nstages: [python: {{call: 'edit.py:wrap'}}, optimize]")
    assert any("Call" in op for op in built.outcomes[0].after.model.ops)
    assert built.model.ops == {"Tanh": 1}


def test_optimize_keeps_a_variable_that_the_model_writes_to(shop):
    (built,) = shop.passed("model: remembering\nstages: [optimize]")
    assert "ResourceScatterNdUpdate" in built.model.ops


def external(folder, location):
    """A model in `folder`/model whose weights are in `folder`/model/weights.bin."""
    (folder / "model").mkdir()
    path = onnx_classifier(folder / "model" / "net.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    return f"model: {path}{TARGET}", path.with_name("weights.bin")


def test_a_side_file_is_part_of_the_source(shop, tmp_path):
    config, weights = external(tmp_path, "weights.bin")
    first = shop.load(config).model
    weights.write_bytes(bytes(weights.stat().st_size))
    assert shop.load(config).model.digest != first.digest
    weights.write_bytes(bytes(100))
    with pytest.raises(InputError, match=r"weights\.bin.* is cut short"):
        shop.load(config)
    weights.unlink()
    with pytest.raises(InputError, match=r"weights\.bin, which is missing"):
        shop.load(config)


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_a_side_file_stays_in_the_models_folder(shop, tmp_path, location):
    config, weights = external(tmp_path, location.format(folder=tmp_path))
    weights.with_name("link.bin").symlink_to(weights.rename(tmp_path / "outside.bin"))
    with pytest.raises(InputError, match="outside its folder"):
        shop.load(config)
