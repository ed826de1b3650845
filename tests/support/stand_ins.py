"""Writes a tiny real model, or some data, for each file that a guide names."""

import json
import wave

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.scalings import SCALINGS
from gatecast_stages.samples.stream import Samples
from tests.support.manual import ROOT
from tests.support.models import Weights, infer, onnx_classifier
from tests.support.stages import described

DETECTOR = """g (float[1, 3, height, width] images) => (float[1, places, 7] found) {
    cells = Conv <strides = [16, 16]> (images, stem, level)
    features = Relu(cells)
    sides = Conv(features, to_box, box)
    logits = Conv(features, to_class, rare)
    scores = Sigmoid(logits)
    joined = Concat <axis = 1> (sides, scores)
    shape = Constant <value_ints = [1, 7, -1]> ()
    rows = Reshape(joined, shape)
    found = Transpose <perm = [0, 2, 1]> (rows)
}"""
EMBEDDER = """g (int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
=> (float[batch, 128] vector) {
    words = Gather(table, input_ids)
    mixed = MatMul(words, dense)
    mask = Cast <to = 1> (attention_mask)
    last = Constant <value_ints = [2]> ()
    column = Unsqueeze(mask, last)
    kept = Mul(mixed, column)
    vector = ReduceMean <axes = [1], keepdims = 0> (kept)
}"""
VAD = """g (float[1, samples] sound, float[1, 64] state)
=> (float[1, 1] speech, float[1, 64] stateN) {
    axis = Constant <value_ints = [1]> ()
    channel = Unsqueeze(sound, axis)
    bands = Conv <strides = [64]> (channel, filters)
    loud = Relu(bands)
    levels = ReduceMean <axes = [2], keepdims = 0> (loud)
    stateN = Gemm <beta = 0.5> (levels, mix, state)
    logit = Gemm(stateN, head, quiet)
    speech = Sigmoid(logit)
}"""
GRU = """g (float[20, 1, 8] frames) => (float[1, 1, 16] last) {
    all, last = GRU <hidden_size = 16> (frames, w, r)
}"""


def save(path, text, **weights):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 17]>' + text)
    arrays = (numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    model.graph.initializer.extend(arrays)
    onnx.save(model, path)


def photos(folder):
    """Each is a tinted field with a white square, which is the detector's object."""
    (folder / "photos").mkdir()
    random = np.random.default_rng(0)
    for number in range(32):
        pixels = random.integers(0, 100, 3) + random.integers(0, 30, (48, 64, 3))
        top, left = random.integers(0, 36, 2)
        pixels[top : top + 10, left : left + 10] = 255
        Image.fromarray(np.uint8(pixels)).save(folder / f"photos/{number}.png")


def classifier(folder):
    photos(folder)
    model = onnx_classifier(folder / "classifier.onnx", side=224, width=16)
    steps = SCALINGS["imagenet"].steps.overlaid(ImageSteps(resize=256, crop=224))
    feed = Feed(inputs=described(model).signature.inputs, path=folder / "photos", image=steps)
    lines = (f"{one.name},{infer(model, *one.load())[0].argmax()}\n" for one in Samples(feed))
    (folder / "labelled.csv").write_text("".join(lines))


def detector(folder):
    photos(folder)
    normal = Weights(0).normal
    save(
        folder / "detector.onnx",
        DETECTOR,
        stem=(1 + normal(32, 3, 16, 16)) / 768,
        level=np.full(32, -0.6),
        to_box=abs(normal(4, 32, 1, 1)) * 20,
        box=[100, 100, 40, 40],
        to_class=np.ones((3, 32, 1, 1)) * np.reshape([1, 0.3, 0.2], (3, 1, 1, 1)),
        rare=np.full(3, -6),
    )


def embedder(folder):
    text = (ROOT / "configs/data/sentences.txt").read_text("utf-8")
    (folder / "sentences.txt").write_text(text, "utf-8")
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", *sorted({*text.split()})])}
    files = {
        "tokenizer.json": {
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "pad_token": "[PAD]",
            "model_max_length": 256,
        },
    }
    (folder / "tokenizer").mkdir()
    for name, content in files.items():
        (folder / "tokenizer" / name).write_text(json.dumps(content))
    normal = Weights(0).normal
    table = normal(len(vocabulary), 128)
    save(folder / "embedder.onnx", EMBEDDER, table=table, dense=normal(128, 128))


def vad(folder):
    """Returns the calls that a program would make of it, for one stream."""
    normal = Weights(0).normal
    weights = {"filters": normal(64, 1, 128), "mix": abs(normal(64, 64)), "quiet": [-5]}
    save(folder / "vad.onnx", VAD, head=np.full((64, 1), 0.1), **weights)
    (folder / "clips").mkdir()
    random = np.random.default_rng(0)
    for number in range(2):
        loudness = np.resize([0.01, 0.25], 8).repeat(16 * 512)
        sound = np.float32(loudness * random.standard_normal(loudness.size)).clip(-1, 1)
        with wave.open(str(folder / f"clips/{number}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(np.int16(sound * 32767).tobytes())
    calls, state = [], np.zeros((1, 64), np.float32)
    for frame in sound.reshape(-1, 1, 512):
        calls.append({"sound": frame, "state": state})
        _, state = infer(folder / "vad.onnx", frame, state)
    return calls


def gru(folder):
    normal = Weights(0).normal
    save(folder / "gru.onnx", GRU, w=normal(1, 48, 8), r=normal(1, 48, 16))
    np.savez(folder / "frames.npz", frames=normal(32, 20, 1, 8, fan_in=2))
