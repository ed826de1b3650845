"""The manual's configs are planned, its commands parsed or run, and its links followed."""

import json
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

import gatecast
from gatecast.config.document import Document
from gatecast.planning.reference import reference
from gatecast.steps import all_stages, all_targets
from tests.support import commands
from tests.support.manual import GUIDES, PAGES, ROOT, blocks, inline, shell_lines, tokens
from tests.support.models import litert_classifier, onnx_classifier

EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
OTHER_PAGES = [page for page in PAGES if page not in GUIDES]
"""`test_guides.py` runs what the guides show."""
CONFIGS = [block for page in OTHER_PAGES for block in blocks(page, "yaml")]
HARMLESS = ("run", "check", "init", "compare", "history", "versions", "accept", "targets", "schema")
"""The commands that are run. The others serve for ever, or change the shared toolchains."""
ELSEWHERE = re.compile(r"timm:|hf:|torchvision:|configs/cases/|s3:|\b[A-Z]{3,}\b")
"""Downloads, and words that stand for something."""


def gatecast_lines(page):
    return [line for line in shell_lines(page) if line.startswith("gatecast ")]


@pytest.fixture
def stocked(project, monkeypatch):
    """A folder with a tiny stand-in for each file that the manual names."""
    monkeypatch.chdir(project.folder)
    (project.folder / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (16, 2, 2, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{number}.png")
    for name in ("labelled.txt", "labelled.csv"):
        project.write(name, "photos/0.png,0\nphotos/1.png,1\n")
    for name in ("labels.txt", "classes.txt", "sentences.txt"):
        project.write(name, "one word\nanother\n")
    project.samples("samples.npy", 16, 3, 16, 16)
    litert_classifier(project.folder / "model.tflite")
    model = onnx_classifier(project.folder / "model.onnx")
    for name in ("main", "branch", "before", "after"):
        shutil.copy(model, f"{name}.onnx")
    project.write("model.yaml", "model: model.onnx\ntargets: [onnx]")
    project.write("configs/resnet18.yaml", "model: ../model.onnx\ntargets: [onnx]")
    return project


@pytest.mark.parametrize("text", [text for _, text in CONFIGS], ids=[place for place, _ in CONFIGS])
def test_each_config_is_planned(stocked, text):
    given = Document.parse(text, "").data or {}
    if isinstance(given, list):
        given = {"stages": [{"export": {"to": "onnx"}}, *given]}
    chain = {} if "stages" in given else {"targets": ["onnx-int8"]}
    config = {"model": "timm:resnet18", **chain, **given}
    config["data"] = {"calibration": "photos", **config.get("data", {})}
    for name in re.findall(r"[\w/.-]+\.(?:py|pth?|pt2|pb|keras|onnx|tflite)\b", text):
        if not (stocked.folder / name).exists():
            stocked.write(name, "")
    assert gatecast.load(stocked.write("page.yaml", json.dumps(config))).chains


@EACH_PAGE
def test_each_command_parses(page):
    for line in gatecast_lines(page):
        commands.parse(line)
    mentions = [span.content for span in inline(page, "code_inline")]
    for mention in (text for text in mentions if text.startswith("gatecast ")):
        commands.check_names(mention)
    for line in (*shell_lines(page), *mentions):
        if module := re.match(r"python -m (benchmarks\.\w+)", line):
            path = ROOT / module[1].replace(".", "/")
            assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), line
        if rule := re.match(r"make ([a-z-]+)", line):
            assert f"\n{rule[1]}:" in (ROOT / "Makefile").read_text(), line


def runnable(page):
    lines = (line for line in gatecast_lines(page) if not ELSEWHERE.search(line.partition("#")[0]))
    return [line for line in lines if commands.arguments_of(line)[0] in HARMLESS]


@pytest.mark.parametrize("page", list(filter(runnable, OTHER_PAGES)), ids=lambda page: page.name)
def test_a_page_s_commands_run_in_order_on_tiny_models(stocked, page):
    for line in runnable(page):
        arguments = commands.arguments_of(line)
        untimed = ["--set", "gate.latency=off"] if arguments[0] in ("run", "compare") else []
        if "best" in arguments:  # Without timings, only size can rank the entrants.
            untimed += ["--set", "goal=size", "--set", "targets.best.among=onnx"]
        done = stocked.cli(*arguments, *untimed)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        if redirection := re.search(r" > (\S+)", line):
            stocked.write(redirection[1], done.stdout)


def test_the_python_examples_compile_and_the_api_s_runs(stocked, monkeypatch):
    examples = [block for page in PAGES for block in blocks(page, "python")]
    codes = {text: compile(text, place, "exec") for place, text in examples}
    results, run = [], gatecast.run

    def untimed(*arguments, overrides=(), **options):
        results.append(run(*arguments, overrides=[*overrides, "gate.latency=off"], **options))
        return results[-1]

    monkeypatch.setattr(gatecast, "run", untimed)
    exec(next(code for text, code in codes.items() if 'gatecast.run("model.onnx"' in text), {})
    assert [result.status for result in results] == ["passed", "passed"]


def anchors(page):
    parsed = tokens(page)
    headings = (parsed[n + 1] for n, token in enumerate(parsed) if token.type == "heading_open")
    texts = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def links(page):
    found = (t.attrs.get("href") or t.attrs["src"] for t in inline(page, "link_open", "image"))
    return [unquote(link) for link in found if "://" not in link]


@EACH_PAGE
def test_each_link_resolves(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {str(page.relative_to(ROOT)) for page in PAGES} - listed == {"README.md"}


def test_every_target_and_stage_is_described():
    named = {span.content for span in inline(ROOT / "docs" / "stages.md", "code_inline")}
    assert not {*all_targets(), *(stage.kind for stage in all_stages())} - named


def test_the_reference_is_current():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert page == f"{reference()}\n", "Run `make reference`"
