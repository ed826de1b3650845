"""The planner's routes, and the manual's tables of them."""

import re
from pathlib import Path

import pytest

from gatecast.gate.signature import difference
from gatecast.planning import load
from gatecast.planning.routes import detours, route_through, routes
from gatecast.steps import all_targets
from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.stage import Format, Source

MANUAL = (Path(__file__).parents[3] / "docs" / "formats.md").read_text()


def table(heading):
    lines = re.search(r"(?:^\|.*\n)+", MANUAL.partition(f"## {heading}\n")[2], re.MULTILINE)[0]
    head, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in lines.splitlines())
    return head, rows


def quoted(cell):
    return re.findall("`(.*?)`", cell)


def test_the_manual_lists_the_planners_routes():
    head, rows = table("Routes")
    documented = {
        (quoted(row[0])[0], quoted(goal)[0]): cell
        for row in rows
        for goal, cell in zip(head[1:], row[1:], strict=True)
    }
    assert documented == {
        (start.name, goal): ", ".join(s.via for s in next(routes(start.name, goal))) or "none"
        for start in declared(Format)
        for goal in {target.format for target in all_targets().values()}
        if not start.prepare and next(routes(start.name, "onnx"), None) is not None
        if next(routes(start.name, goal), None) is not None
    }


def test_the_manual_lists_every_kind_of_model_file():
    _, rows = table("Model files")
    assert {name: quoted(row[1])[0] for row in rows for name in quoted(row[0])} == {
        name: source.format
        for source in declared(Source)
        for name in (*source.suffixes, source.marker)
        if name and not format_named(source.format).from_code
    }


def test_via_picks_a_longer_route(project):
    config = project.write("m.yaml", "model: timm:resnet18\ntargets: [litert: {via: onnx-tf}]")
    steps = load.load(config).chains[0].steps
    assert [step.stage.gives for step in steps[:3]] == ["onnx", "saved-model", "litert"]


def other_chains(project, target, gate=""):
    config = f"model: timm:resnet18\ntargets: [{target}]\ngate: {{{gate}}}"
    steps = load.load(project.write("m.yaml", config)).chains[0].steps
    return list(detours(steps, route_through(steps, "export")))


def test_each_other_route_can_take_the_place_of_the_planned_one(project):
    chains = other_chains(project, "litert", "threads: 2")
    assert [[step.stage.via for step in chain[:3]] for chain in chains] == [
        [exporter, "onnx-tf", "tflite-converter"] for exporter in ("torchscript", "dynamo")
    ]
    assert [(step.id, step.serves) for step in chains[0][:4]] == [
        ("export", "convert"), ("convert", "convert-2"), ("convert-2", None), ("optimize", None),
    ]  # fmt: skip
    assert route_through(chains[0], "convert") == chains[0][:3]
    assert {step.gate.threads for step in chains[0]} == {(2,)}


@pytest.mark.parametrize(
    ("target", "gate"),
    [("litert: {via: litert-torch}", ""), ("litert", "repair: false"), ("litert", "repairs: []")],
)
def test_a_route_that_the_config_settles_is_the_only_one(project, target, gate):
    assert other_chains(project, target, gate) == []


def test_a_lost_free_dimension_comes_with_sizes_to_fix():
    def signature(*shape):
        return Signature(inputs=(TensorSpec(name="x", dtype="int32", shape=shape),), outputs=())

    message = difference(signature("batch", "sequence"), signature(1, "sequence"))
    assert message.endswith('`inputs: {"x": {shape: [1, 128]}}`')
