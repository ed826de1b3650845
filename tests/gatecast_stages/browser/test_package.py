"""The package for the web, served as by any static server and opened in Chromium."""

import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright
from skimage import data

from configs.demo import photographs
from gatecast.publishing.web import web_files
from gatecast_stages.artifact import ImageSteps, TensorSpec
from gatecast_stages.packaging.pixels import preprocessing
from gatecast_stages.samples.images import ImageReader
from tests.gatecast_stages.packaging.pictures import DATA, LABELS, scores_of, write_pictures
from tests.support.models import CLASSIFIERS, OnnxBuilder, infer, onnx_classifier
from tests.support.programs import program
from tests.support.project import passed

WEB = "gate: {latency: off, repair: false, runtime: {browser: true}}\n"
PREPARE = """async ([file, steps, shape]) => {
    const {tensorOf} = await import("./picture.js");
    const x = await tensorOf(await (await fetch(file)).blob(), steps, shape);
    return [x.shape, [...x.data]];
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    # It puts a socket in TMPDIR, and a socket's path must be short.
    env = {key: value for key, value in os.environ.items() if key != "TMPDIR"}
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline, env=env)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a folder under the test's own, and checks that the page asks for nothing outside it."""
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    page, asked, roots = browser.new_page(), [], ["blob:"]
    page.on("request", lambda request: asked.append(request.url))

    def visit(folder):
        roots.append(f"http://127.0.0.1:{server.server_port}/{folder.relative_to(tmp_path)}/")
        page.goto(roots[-1])
        return page

    yield visit
    page.close()
    server.shutdown()
    assert all(url.startswith(tuple(roots)) for url in asked), asked


def shown(page, picture=None):
    if picture:
        page.get_by_label("Picture", exact=True).wait_for()
        page.get_by_label("Picture", exact=True).set_input_files(picture)
    expect(page.get_by_role("status")).to_contain_text("It ran", timeout=30_000)
    return list(zip(*(page.locator(tag).all_inner_texts() for tag in ("th", "td")), strict=True))


@pytest.mark.parametrize("format", ["onnx", pytest.param("litert", marks=pytest.mark.long)])
def test_the_page_gives_the_source_s_answer_and_keeps_labels_as_text(project, visit, format):
    build, name, _ = CLASSIFIERS[format]
    source, pictures = build(project.folder / name), write_pictures(project)
    labels = [f"<b>{label}</b>" for label in LABELS]
    project.write("labels.txt", "\n".join(labels))
    adapted = "adapt: {layout: nhwc, fold_normalisation: true}, calibrate, "
    stages = f"{adapted}quantize: {{io: uint8, ranges: minmax}}, " * (format == "litert")
    config = f"model: {name}\n{DATA}{WEB}stages: [{stages}package: {{labels: labels.txt}}]"
    page = visit(passed(project.run(config)).artifact.parent)
    # The greyest picture lies inside the ranges that calibration finds.
    picture = min(pictures[:-1], key=lambda path: np.abs(np.int32(Image.open(path)) - 128).mean())
    rows, expected = shown(page, picture), scores_of(source, picture)
    error = 0.05 * float(np.ptp(expected)) if stages else 1e-3
    assert len(rows) == 5 and float(rows[0][1]) == pytest.approx(expected.max(), abs=error)
    for label, score in rows:
        assert float(score) == pytest.approx(expected[labels.index(label)], abs=error)
    page.get_by_label("Picture", exact=True).set_input_files(project.folder / "labels.txt")
    expect(page.get_by_role("status")).to_contain_text("It failed")


def test_a_model_fitted_to_crops_knows_the_whole_photographs(project, visit):
    """The last layer is fitted here, over random features, so that nothing is downloaded."""

    def network(name, weights):
        net = OnnxBuilder(1, 3, 32, 32)
        pooled = net.op("GlobalAveragePool", net.op("Relu", net.conv(net.input, 3, 64)))
        scores = net.op("MatMul", net.op("Flatten", pooled), np.float32(weights))
        return net.save(project.folder / name, scores, 1, weights.shape[1])

    photographs.main(project.folder / "photos")
    names, crops = sorted(photographs.PHOTOGRAPHS), sorted(project.folder.glob("photos/*"))
    steps = {"resize": 32, "mean": [0.5] * 3, "std": [0.25] * 3}
    spec = TensorSpec(name="x", dtype="float32", shape=(1, 3, 32, 32))
    reader, body = ImageReader([spec], ImageSteps(**steps)), network("body.onnx", np.eye(64))
    features = np.concatenate([infer(body, reader.read(str(crop))[None])[0] for crop in crops])
    classes = np.repeat(np.eye(len(names)), photographs.CROPS, axis=0)
    network("net.onnx", np.linalg.lstsq(features, classes, rcond=1e-3)[0])
    project.write("labels.txt", "\n".join(names))
    config = f"model: net.onnx\ndata: {{image: {steps}}}\n{WEB}"
    build = passed(project.run(f"{config}stages: [package: {{labels: labels.txt}}]"))
    for name in ("chelsea", "coffee", "rocket"):
        Image.fromarray(getattr(data, name)()).save(whole := project.folder / "whole.jpg")
        assert shown(visit(build.artifact.parent), whole)[0][0] == name


@pytest.mark.long
def test_a_model_that_takes_no_picture_runs_on_zeros(project, visit):
    onnx_classifier(project.folder / "m.onnx", batch="batch")
    page = visit(passed(project.run(f"model: m.onnx\n{WEB}stages: [package]")).artifact.parent)
    ((output, values),) = shown(page)
    assert output == "y [1,10]" and len([float(value) for value in values.split(",")]) == 5


@pytest.mark.long
@pytest.mark.parametrize("target", ["onnx", "litert-int8"])
def test_a_pretrained_model_knows_a_cat(project, visit, target):
    photographs.main(project.folder / "photos")
    Image.fromarray(data.chelsea()).save(cat := project.folder / "cat.jpg")
    start = "model: timm:resnet18.a1_in1k\ndata: {calibration: photos}\n"
    build = passed(project.run(f"{start}{WEB}targets: [{target}: {{package: {{}}}}]"))
    best, _ = shown(visit(build.artifact.parent), cat)[0]
    assert best.startswith(("Egyptian cat", "tabby", "tiger cat"))


def test_a_picture_is_prepared_as_the_gate_prepared_it(tmp_path, visit):
    (folder := tmp_path / "site").mkdir()
    for place, file in web_files("onnx", "wasm").items():
        if place in ("picture.js", "runtime.js"):
            shutil.copy(file, folder)
    (folder / "index.html").write_text('<link rel="icon" href="data:,">')
    photograph, turned = Image.fromarray(data.chelsea()[::4, ::4]), Image.Exif()
    turned[0x0112] = 6
    photograph.save(folder / "wide.png")
    photograph.save(folder / "turned.jpg", exif=turned)
    photograph.putalpha(Image.fromarray(data.camera()[:75, :113] > 200).convert("L"))
    photograph.save(folder / "clear.png")
    filters = ("nearest", "bilinear", "bicubic", "lanczos")
    framings = [
        *({"resize": size, "interpolation": name} for name in filters for size in (37, (99, 130))),
        {"fit": "letterbox", "fill": (114, 0, 9), "channels": "bgr", "mean": (0.1, 0.2, 0.3)},
        {"fit": "letterbox", "anchor": "top-left", "resize": 13},
    ]
    cases = [(steps, "float32", (1, 3, 32, 30)) for steps in framings]
    cases += [({}, "uint8", (2, 24, 31, 3)), ({}, "uint8", (20, 20, 1))]
    cases += [({"interpolation": "bicubic"}, "uint8", (1, 20, 20, 4))]
    cases += [({"resize": 21}, "float32", ("batch", 3, "height", "width"))]
    page = visit(folder)
    for steps, dtype, shape in cases:
        spec, steps = TensorSpec(name="x", dtype=dtype, shape=shape), ImageSteps(**steps)
        said = json.loads(preprocessing([spec], [spec], steps).model_dump_json())
        for name in ("wide.png", "turned.jpg", "clear.png"):
            sizes, values = page.evaluate(PREPARE, [name, said, list(shape)])
            found, expected = (
                np.reshape(values, sizes),
                ImageReader([spec], steps).read(str(folder / name)),
            )
            assert found.shape[-3:] == expected.shape, (steps, name)
            assert np.abs(found - expected).max() < 1e-5, (steps, name)
    page.evaluate("delete globalThis.Float16Array")
    with pytest.raises(Error, match="need a browser with Float16Array"):
        page.evaluate(PREPARE, [name, said | {"dtype": "float16"}, list(shape)])
