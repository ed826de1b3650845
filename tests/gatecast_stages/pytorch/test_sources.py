"""Every kind of PyTorch source, held against what PyTorch itself gives."""

import json
import zipfile

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from gatecast.monitor import Monitor
from gatecast.workflows.init import starter_config
from gatecast_stages.errors import InputError
from tests.support.models import infer
from tests.support.project import passed

PICTURES = "inputs: {input: {shape: [batch, 3, 16, 16]}}"
FIXED = "inputs: {input: {shape: [2, 3, 16, 16]}}"
SMALL = "inputs: {x: {shape: [1, 3, 64, 64]}}"
OURS = f"architecture: python:nets.py:classifier\n{PICTURES}"
TAGS = "inputs: {ids: {shape: [batch, length], dtype: int64}, extra: {shape: [batch, 3]}}"
HEARD = "inputs: {input_ids: {shape: [2, 9]}, encoder_hidden_states: {shape: [2, 50, 16]}}"
TOKENS = "input_ids attention_mask token_type_ids"

# The config, the file of expected outputs, and the names of the inputs and outputs.
SOURCES = {
    "pt2": ("tagger.pt2", "tagger", "ids extra > tags pooled_0 pooled_1"),
    "pt2-in-training": ("training.pt2", "classifier", "input > output"),
    "traced": ("traced.pt", "classifier", "input > output"),
    "scripted": (f"scripted.pt\n{FIXED}", "classifier", "input > output"),
    "pickled": (f"pickled.pt\ntrust: true\n{FIXED}", "classifier", "input > output"),
    "checkpoint": (f"checkpoint.pth\n{OURS}", "classifier", "input > output"),
    "safetensors": (f"weights.safetensors\n{OURS}", "classifier", "input > output"),
    "state-dict": (
        f"tagger.pth\narchitecture: python:nets.py:Tagger\n{TAGS}",
        "tagger",
        "ids extra > tags pooled_0 pooled_1",
    ),
    "timm": (f"timm.pth\narchitecture: timm:test_resnet\n{SMALL}", "timm", "x > output"),
    "torchvision": (
        f"torchvision.pth\narchitecture: torchvision:squeezenet1_1\n{SMALL}",
        "torchvision",
        "x > output",
    ),
    "hf-weights": ("sentiment.bin\narchitecture: hf:sentiment", "sentiment", f"{TOKENS} > logits"),
    "hf-text": ("hf:sentiment", "sentiment", f"{TOKENS} > logits"),
    "hf-embedder": ("embedder", "embedder", f"{TOKENS} > sentence_embedding"),
    "hf-vision": ("vit", "vit", "pixel_values > logits"),
    "hf-audio": ("whisper\npart: encoder", "whisper", "input_features > last_hidden_state"),
    "hf-unread-weight-missing": ("speech", "speech", "input_values > logits"),
    "hf-decoder": (
        f"whisper\npart: decoder\n{HEARD}",
        "decoder",
        "input_ids encoder_hidden_states > logits",
    ),
}
QUICK = {
    "onnx": SOURCES.keys() - {"hf-text", "hf-audio", "hf-decoder", "pt2", "safetensors"},
    "litert": {"pt2", "traced", "hf-embedder"},
}


def names_in(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        sides = [[v.name for v in side] for side in (session.get_inputs(), session.get_outputs())]
    else:
        model = Interpreter(str(path))
        details = model.get_input_details(), model.get_output_details()
        sides = [[tensor["name"] for tensor in side] for side in details]
    return " > ".join(map(" ".join, sides))


def refusal(project, model, target="onnx"):
    result = project.run(f"model: {model}\ntargets: [{target}]\ngate: {{latency: off}}")
    assert not project.out.exists() or not list(project.out.rglob("latest"))
    return result.exit_status, result.builds[0].stopped_at, result.builds[0].stages[-1].cause


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(source, target, marks=() if source in quick else pytest.mark.long)
        for source in SOURCES
        for target, quick in QUICK.items()
    ],
)
def test_a_source_keeps_its_outputs_and_signature(project, source, target):
    model, expected, names = SOURCES[source]
    latency = "off" if source in QUICK[target] else "warn"
    build = passed(project.run(f"model: {model}\ntargets: [{target}]", f"gate.latency={latency}"))
    assert names_in(build.artifact) == names
    arrays = np.load(f"{expected}.npz")
    inputs = [arrays[key] for key in arrays if not key.startswith("arr_")]
    outputs = [arrays[key] for key in arrays if key.startswith("arr_")]
    for found, wanted in zip(infer(build.artifact, *inputs), outputs, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_torchvision_model_brings_its_preprocessing(project):
    config = starter_config("torchvision:squeezenet1_1@none", Monitor())
    assert "x: {shape: [1, 3, 224, 224], dtype: float32}" in config
    assert "resize: 256, crop: [224, 224], mean: [0.485, 0.456, 0.406]" in config
    assert names_in(passed(project.run(config, "gate.latency=off")).artifact) == "x > output"


def test_outputs_can_be_chosen(project):
    config = "model: tagger.pth\narchitecture: python:nets.py:Tagger\noutputs: [pooled_1, tags]"
    build = passed(project.run(f"{config}\n{TAGS}\ntargets: [onnx]\ngate: {{latency: off}}"))
    outputs = onnxruntime.InferenceSession(build.artifact).get_outputs()
    assert [(output.name, output.shape) for output in outputs] == [
        ("pooled_1", ["batch", 8]),
        ("tags", ["batch", "length", 8]),
    ]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("checkpoint.pth", "architecture: python:model.py:build"),
        ("scripted.pt", "inputs:\n  input: {shape:"),
        (f"pickled.pt\n{FIXED}", "trust: true"),
        (f"with_args.pth\n{OURS}", "pickled argparse.Namespace"),
        (f"tagger.pth\n{OURS}", "does not fit python:nets.py:classifier: it lacks 0.weight"),
        ("python:nets.py:classifier\ninputs: {x: {shape: [1, 5]}}", "does not run on x"),
        ("python:nets.py:Tagger\ninputs: {ids: {shape: [1]}, xtra: {shape: [1]}}", '"extra"?'),
        ("python:nets.py:Dropping\ninputs: {x: {shape: [1, 64]}}", "vary between calls"),
        ("python:nets.py:clasifier", 'Did you mean "classifier"?'),
        ("torchvision:resnet81", "torchvision has no model"),
        ("whisper", "part: encoder"),
        ("sentiment\nhead: question-answering", "no weights for qa_outputs"),
        ("sentiment\noutputs: [logit]", 'Did you mean "logits"?'),
    ],
)
def test_a_source_that_cannot_load_says_what_to_do(project, model, words):
    status, stage, cause = refusal(project, model)
    assert (status, stage) == (2, "load")
    assert words in cause


@pytest.mark.parametrize("name", ["tagger.pt2", "traced.pt", "weights.safetensors"])
def test_a_truncated_file_is_named(project, name):
    path = project.folder / name
    path.write_bytes(path.read_bytes()[:900])
    status, _, cause = refusal(project, name)
    assert status == 2
    assert f"{name} is cut short" in cause


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"use_pickle": false', b'"use_pickle": true'),
        (b"Symbol(", b"print("),
        (b"torch.ops.aten.layer_norm.default", b"torch.os.getcwd"),
        (b'"ids"', b'"ids=print()"'),
    ],
)
def test_a_program_that_holds_code_needs_trust(project, old, new):
    with zipfile.ZipFile("tagger.pt2") as source, zipfile.ZipFile("edited.pt2", "w") as edited:
        for name in source.namelist():
            data = source.read(name)
            edited.writestr(name, data.replace(old, new) if name.endswith(".json") else data)
    status, _, cause = refusal(project, "edited.pt2")
    assert status == 2
    assert "trust: true" in cause


def test_a_hub_model_s_own_code_needs_trust(project):
    project.write("remote/own.py", "open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    project.write("remote/config.json", json.dumps(config))
    assert "trust: true" in refusal(project, "remote")[2]
    assert not (project.folder / "ran").exists()


def test_trust_in_the_weights_is_no_trust_in_their_architecture(project):
    project.write("remote/own.py", "open('ran', 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    project.write("remote/config.json", json.dumps(config))
    cause = refusal(project, "sentiment.bin\narchitecture: hf:remote\ntrust: true")[2]
    assert "trust: [hf:REPO]" in cause
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize("model", ["planted.pth", "sentiment"])
def test_a_pickle_is_not_run(project, model):
    planted = b"cbuiltins\nopen\n(Vran\nVw\ntR."
    (project.folder / "sentiment/model.safetensors").unlink()
    for name in ("planted.pth", "sentiment/pytorch_model.bin"):
        (project.folder / name).write_bytes(planted)
    assert refusal(project, model)[:2] == (2, "load")
    assert not (project.folder / "ran").exists()


def test_shards_stay_in_the_model_s_folder(project):
    index = {"weight_map": {"a": "../weights.safetensors"}}
    project.write("sentiment/model.safetensors.index.json", json.dumps(index))
    assert "outside its folder" in refusal(project, "sentiment")[2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pt", b""),
        ("a.pth", b"hello, world"),
        ("a.bin", b"\x80\x02X\xff\xff"),
        ("a.pt2", b""),
        ("a.safetensors", b"{}"),
        ("sentiment/config.json", b"[]"),
        ("sentiment/model.safetensors", b""),
    ],
)
def test_a_file_of_another_kind_is_bad_input(project, name, content):
    (project.folder / name).write_bytes(content)
    status, stage, cause = refusal(project, model := name.partition("/")[0])
    assert (status, stage, model in cause) == (2, "load", True), cause


def test_a_key_for_another_kind_of_source_is_refused(project):
    with pytest.raises(InputError, match=r'model\.yaml:2: "part" is for Hugging Face'):
        project.run("model: tagger.pt2\npart: encoder\ntargets: [onnx]")


def test_init_writes_what_the_model_says(project):
    vision = starter_config("vit", Monitor())
    assert "pixel_values: {shape: [1, 3, 32, 32], dtype: float32}" in vision
    assert "mean: [0.5, 0.5, 0.5]" in vision
    assert "architecture: python:" in starter_config("checkpoint.pth", Monitor())
    audio = starter_config("hf:whisper", Monitor())
    assert "# output last_hidden_state: float32[1, 50, 16]" in audio
    passed(project.run(audio, "gate.latency=off"))
