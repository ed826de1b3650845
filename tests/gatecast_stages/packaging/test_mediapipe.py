import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from benchmarks.cases import in_mediapipe
from tests.gatecast_stages.packaging.pictures import DATA, LABELS, scores_of, write_pictures
from tests.support.models import LiteRtBuilder, infer, litert_classifier
from tests.support.project import passed, stages

START = f"model: m.tflite\n{DATA}gate: {{latency: off}}\n"


def both_targets(project, options):
    """Of a model that starts with a transpose, as PyTorch's export does."""
    net, twin = LiteRtBuilder(1, 3, 16, 16), LiteRtBuilder(1, 16, 16, 3)
    x = net.op("TRANSPOSE", net.input, np.int32([0, 2, 3, 1]), shape=(1, 16, 16, 3))
    net.save(project.folder / "m.tflite", net.head(net.conv(x, 16, relu=True)))
    source = twin.save(project.folder / "t.tflite", twin.head(twin.conv(twin.input, 16, relu=True)))
    pictures = write_pictures(project)
    result = project.run(f"{START}targets: [mediapipe: {options}, mediapipe-int8: {options}]")
    passed(result)
    return result.builds, pictures, np.array([scores_of(source, path) for path in pictures])


def test_the_models_take_pixels_and_carry_their_labels(project):
    builds, pictures, expected = both_targets(project, "{labels: labels.txt}")
    for build, dtype in zip(builds, ("float32", "uint8"), strict=True):
        assert stages(build)["metadata"].facts == {"task": "image-classifier", "labels": 10}
        with zipfile.ZipFile(build.artifact) as archive:
            assert archive.read("labels.txt").decode().splitlines() == LABELS
        (found,) = infer(build.artifact, np.asarray(Image.open(pictures[0]), dtype)[None])
        assert np.corrcoef(found[0], expected[0])[0, 1] > 0.99

    project.write("labels.txt", "\n".join(reversed(LABELS)))
    with zipfile.ZipFile(passed(project.run()).artifact) as archive:
        assert archive.read("labels.txt").decode().splitlines() == LABELS[::-1]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("mediapipe: {fold_normalisation: false}", "treats all channels alike"),
        ("mediapipe-int8: {io: int8}", "takes float32 or uint8"),
        ("mediapipe: {labels: model.yaml}", "has 4 labels"),
    ],
)
def test_what_mediapipe_would_get_wrong_is_refused(project, target, message):
    litert_classifier(project.folder / "m.tflite")
    write_pictures(project)
    result = project.run(f"{START}targets: [{target}]")
    assert (result.exit_status, result.builds[0].stopped_at) == (2, "metadata")
    assert message in result.builds[0].message


def offline(model, pictures):
    lines = in_mediapipe(model, pictures)
    return lines or pytest.skip("MediaPipe sends usage metrics, and the network cannot be cut off")


@pytest.mark.long
def test_mediapipe_s_classifier_returns_the_source_s_labels(project):
    builds, pictures, expected = both_targets(project, "{labels: labels.txt}")
    for build, error in zip(builds, (1e-3, 0.05 * float(np.ptp(expected))), strict=True):
        for line, scores in zip(offline(build.artifact, pictures), expected, strict=True):
            score, label = line.split(maxsplit=1)
            assert float(score) == pytest.approx(scores.max(), abs=error)
            assert scores[LABELS.index(label)] == pytest.approx(scores.max(), abs=error)


@pytest.mark.long
def test_mediapipe_s_embedder_returns_the_source_s_embeddings(project):
    builds, pictures, expected = both_targets(project, "{}")
    for build in builds:
        found = [json.loads(line) for line in offline(build.artifact, pictures)]
        assert np.corrcoef(np.ravel(found), expected.ravel())[0, 1] > 0.99


@pytest.mark.long
def test_mediapipe_applies_a_normalisation_that_all_channels_share(project):
    source, pictures = litert_classifier(project.folder / "m.tflite"), write_pictures(project)
    config = "model: m.tflite\ndata: {image: {mean: 0.4, std: 0.2}}\nstages: [metadata, package]"
    (line,) = offline(passed(project.run(config, "gate.latency=off")).artifact, pictures[:1])
    (expected,) = infer(source, (np.float32(Image.open(pictures[0]))[None] / 255 - 0.4) / 0.2)
    np.testing.assert_allclose(json.loads(line), expected[0], atol=1e-3)


@pytest.mark.long
def test_the_mediapipe_script_letterboxes_what_mediapipe_would_stretch(project):
    source, picture = litert_classifier(project.folder / "m.tflite"), project.folder / "wide.png"
    Image.new("RGB", (16, 8), "white").save(picture)
    data = "data: {image: {scaling: 0..1, fit: letterbox}}"
    config = f"model: m.tflite\n{data}\nstages: [metadata, package]"
    build = passed(project.run(config, "gate.latency=off"))
    assert "has to letterbox them first" in build.warnings[0]
    boxed = np.zeros((1, 16, 16, 3), np.float32)
    boxed[:, 4:12] = 1
    (line,) = offline(build.artifact, [picture])
    np.testing.assert_allclose(json.loads(line), infer(source, boxed)[0][0], atol=1e-3)
