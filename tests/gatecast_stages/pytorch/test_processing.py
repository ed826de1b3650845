"""Text, audio and pictures, through the model's own processor."""

import json
import wave

import numpy as np
from PIL import Image

from gatecast.config.project import load
from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import make_plan
from gatecast_stages.samples.stream import Samples
from tests.support.project import passed, stages

REVIEWS = "text,label\nA good film,Positive\nthe plot was very very very very bad,negative\n"


def evaluation_samples(project, config):
    plan = make_plan(load(project.write("model.yaml", f"{config}\ntargets: [onnx]")))
    with open_workspace(plan, Monitor()) as workspace:
        feed = load_source(plan, workspace).feeds.evaluation
    return [(entry.load(), entry.label) for entry in Samples(feed)]


def test_texts_are_tokenized_each_to_its_own_length(project):
    project.write("reviews.csv", REVIEWS)
    short, long = evaluation_samples(project, "model: sentiment\ndata: {evaluation: reviews.csv}")
    assert short[0][0].tolist() == [[2, 5, 7, 9, 3, 0, 0, 0]]
    assert short[0][1].tolist() == [[1, 1, 1, 1, 1, 0, 0, 0]]
    assert (long[0][0].shape, short[1], long[1]) == ((1, 16), 1, 0)

    exported = passed(project.run(None, "gate.latency=off")).artifact
    project.write("classes.txt", "negative\npositive")
    data = "{evaluation: reviews.csv, processor: sentiment, classes: classes.txt}"
    config = f"model: {exported}\nname: again\ndata: {data}\ntargets: [onnx]"
    assert (
        "top1"
        in stages(passed(project.run(config, "gate.latency=off")))["verify"].fidelity["scores"]
    )


def test_one_sound_gives_one_input_at_any_rate_and_depth(project):
    (project.folder / "clips").mkdir()
    for rate, width, channels in ((16000, 2, 1), (44100, 3, 2), (22050, 1, 1)):
        tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate).repeat(channels)
        values = np.rint(tone * 2 ** (8 * width - 1) + 128 * (width == 1)).astype("<i4")
        with wave.open(f"clips/{rate}.wav", "wb") as file:
            file.setparams((channels, width, rate, 0, "NONE", ""))
            file.writeframes(values.view(np.uint8).reshape(-1, 4)[:, :width].tobytes())
    samples = evaluation_samples(
        project, "model: whisper\npart: encoder\ndata: {evaluation: clips}"
    )
    spectra = np.array([arrays[0][0, :, 50] for arrays, _ in samples])
    assert len(set(spectra.argmax(axis=1))) == 1
    np.testing.assert_allclose(spectra.max(axis=1), spectra.max(), atol=0.01)


def test_pictures_that_no_steps_can_frame_go_through_the_processor(project):
    (project.folder / "photos").mkdir()
    for name, size in (("a", (200, 100)), ("b", (90, 100))):
        Image.new("RGB", size, "white").save(project.folder / f"photos/{name}.png")
    config = "model: limited\ndata: {evaluation: photos}"
    wide, tall = (arrays[0] for arrays, _ in evaluation_samples(project, config))
    assert (wide.shape, tall.shape) == ((1, 3, 32, 64), (1, 3, 53, 48))
    np.testing.assert_allclose(wide[0, 0], (1 - 0.485) / 0.229, rtol=1e-5)

    def published(*overrides):
        chain = "stages: [{export: {to: onnx}}, verify, package]\ngate: {latency: off}"
        folder = passed(project.run(f"{config}\n{chain}", *overrides)).artifact.parent
        manifest = json.loads((folder / "manifest.json").read_text())
        said = "DetrImageProcessor" in (folder / "README.md").read_text()
        assert bool(manifest["image"]) == (folder / "preprocessing.json").exists() != said
        return manifest["picture_processor"]

    assert published()["settings"]["size"] == {"shortest_edge": 48, "longest_edge": 64}
    assert published("data.image.crop=32") is None
