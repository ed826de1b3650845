"""The pages of real runs, in a real browser."""

import json
import os

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from gatecast import load
from gatecast.measuring.model_process import Subject
from gatecast.reporting import history
from gatecast.reporting.pages import KEPT_REPORTS, render_report
from gatecast.system.home import home
from tests.gatecast.publishing.test_nights import STEP
from tests.support.models import CLASSIFIERS, classifier_project
from tests.support.programs import program
from tests.support.project import passed

ATTACK = "<script>alert(1)</script>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def page():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        # It puts a socket in TMPDIR, and a socket's path must be short.
        env = {key: value for key, value in os.environ.items() if key != "TMPDIR"}
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE, env=env)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def brightness(page, selector, style):
    colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
    return sum(map(int, colour[4:-1].split(","))) / 3


def test_the_report_leads_with_the_next_step_and_keeps_names_as_text(project, page):
    start = classifier_project(project, "onnx")
    project.run(f"{start}name: good\ntargets: [onnx-int8]\ngate: {{latency: warn, repair: false}}")
    step = STEP.format(waste=20).replace("kernel_shape=", f'f"{ATTACK}{{number}}", kernel_shape=')
    project.write("step.py", step)
    result = project.run(f"{start}stages: [{{python: {{call: 'step.py:edit', id: my-step}}}}]")
    assert ATTACK in onnx.load(result.builds[0].candidate).graph.node[-5].name
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    page.goto((project.out / "index.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["model: rejected", "good: passed"]
    assert page.locator("svg.trend circle").count() == 2
    page.get_by_role("link", name="model", exact=True).click()
    assert page.url == result.report.as_uri()
    assert page.locator(".lead").inner_text().startswith("Next step. ")
    assert page.locator(".lead .cause").inner_text().startswith("custom: rejected at my-step: ")
    layers = page.locator("figure", has_text="Time by layer")
    assert ATTACK in layers.text_content()
    assert layers.locator(".serie-2 path").first.bounding_box()["width"] > 20
    assert page.locator("script").count() == 0
    assert requests == [(project.out / "index.html").as_uri(), page.url]
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        text = brightness(page, ".chart .label", "fill")
        contrast = text - brightness(page, "section", "backgroundColor")
        assert (contrast if scheme == "dark" else -contrast) > 150
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    # No config may have this name, but a result made through the Python API may.
    stage = result.builds[0].stages[0]
    options = [
        {
            "label": ATTACK,
            "ratio": 0.5,
            "closeness": 0.8,
            "loss": 0.25,
            "size_bytes": 9,
            "chosen": True,
        }
    ]
    stage = stage.model_copy(update={"facts": {"trade_offs": options}})
    build = result.builds[0].model_copy(update={"stages": (stage,)})
    renamed = result.model_copy(update={"name": ATTACK, "builds": (build,)})
    page.set_content(
        render_report(renamed, load(project.folder / "model.yaml"), history.read()[0], {})
    )
    assert page.locator("h1").inner_text() == f"{ATTACK}: rejected"
    assert ATTACK in page.locator("table.variants").inner_text()
    assert page.locator("svg.scatter .serie-0 circle").count() == 1
    assert page.locator("script").count() == 0


def test_a_run_that_broke_has_a_report_and_old_reports_go(project):
    project.write("tiny.onnx", "not a model")
    for number in range(KEPT_REPORTS):
        project.write(f"artifacts/model/reports/20000101-0000{number:02}-000-abcd.html", "")
    own = [
        project.write(f"artifacts/{name}", "mine")
        for name in ("index.html", "model/reports/1.html")
    ]
    result = project.run("model: tiny.onnx\ntargets: [onnx]")
    assert "onnx: failed at load" in result.report.read_text()
    assert len(list(result.report.parent.glob("2*.html"))) == KEPT_REPORTS
    assert not (result.report.parent / "20000101-000000-000-abcd.html").exists()
    assert [path.read_text() for path in own] == ["mine", "mine"]


@pytest.fixture
def pictures(project):
    """A config whose pictures and classes have names that no other file holds."""
    classifier_project(project, "onnx")
    graph = onnx.load(project.folder / CLASSIFIERS["onnx"][1]).graph
    (given,), (scores,) = graph.input, graph.output
    _, _, height, width = [d.dim_value for d in given.type.tensor_type.shape.dim]
    (project.folder / "photos").mkdir()
    for number, colour in enumerate(np.random.default_rng(0).integers(0, 256, (24, 3)).tolist()):
        picture = Image.new("RGB", (width, height), tuple(colour))
        picture.save(project.folder / f"photos/<i>private{number}.png")
    count = scores.type.tensor_type.shape.dim[-1].dim_value
    project.write("names.json", json.dumps([f"{ATTACK}{n}" for n in range(count)]))
    return f"""
        model: {CLASSIFIERS["onnx"][1]}
        data: {{calibration: photos, image: "0..1", classes: names.json}}
        targets: [onnx-weight-only]
        gate: {{latency: off, repair: false, reproducer: off, kinds: {{{scores.name}: classes}}}}
    """


@pytest.mark.parametrize(("tolerance", "status"), [(100, "passed"), (1e-6, "rejected")])
def test_examples_are_in_the_report_that_asked_and_nowhere_else(
    project, pictures, page, tolerance, status
):
    asked = project.run(pictures, f"gate.tolerance={tolerance}", "gate.examples=with-data")
    assert asked.status == status
    page.goto(asked.report.as_uri())
    assert page.locator(".example").count() == 4
    assert page.locator(".example b").first.inner_text().startswith("photos/<i>private")
    assert ATTACK in page.locator(".chance").first.inner_text()
    assert page.locator("script, i").count() == 0
    load_it = "node => Object.assign(new Image(), {src: node.href.baseVal}).decode()"
    page.locator(".picture image").first.evaluate(load_it)  # The page's policy has to allow it.
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    later = project.run(None, f"gate.tolerance={tolerance}")
    assert later.status == status and later.builds[0].decisive.timing_cached
    assert "private" not in asked.model_dump_json()
    folders = (project.out, home() / "store", home() / "logs")
    files = [p for folder in folders for p in folder.rglob("*") if p.is_file()]
    files.append(home() / "history.sqlite")
    assert [p for p in files if b"data:image/jpeg;base64,/" in p.read_bytes()] == [asked.report]


def test_examples_that_fail_leave_the_build_and_its_report(project, pictures, monkeypatch):
    monkeypatch.setattr(Subject, "examples", lambda *_: 1 / 0)
    result = project.run(pictures, "gate.tolerance=100", "gate.examples=with-data")
    assert passed(result).artifact.exists()
    assert "could not be shown: division by zero" in result.report.read_text()
