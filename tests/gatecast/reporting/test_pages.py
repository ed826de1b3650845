"""The pages of real runs, in a real browser."""

import os

import onnx
import pytest
from playwright.sync_api import sync_playwright

from gatecast import load
from gatecast.reporting import history
from gatecast.reporting.pages import KEPT_REPORTS, render_report
from tests.gatecast.publishing.test_nights import STEP
from tests.support.models import classifier_project
from tests.support.programs import program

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


def test_the_report_leads_with_the_cause_and_keeps_names_as_text(project, page):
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
    assert page.locator(".lead").inner_text().startswith("custom: rejected at my-step: ")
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
    page.set_content(render_report(renamed, load(project.folder / "model.yaml"), history.read()[0]))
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
