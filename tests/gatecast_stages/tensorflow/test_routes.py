"""The planner's routes, and the manual's tables of them."""

import re
from pathlib import Path

from gatecast.gate.signature import difference
from gatecast.planning import load
from gatecast.planning.routes import routes
from gatecast.steps import all_targets
from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.catalog import declared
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
    }


def test_the_manual_lists_every_kind_of_model_file():
    _, rows = table("Model files")
    assert {name: quoted(row[1])[0] for row in rows for name in quoted(row[0])} == {
        name: source.format
        for source in declared(Source)
        for name in (*source.suffixes, source.marker)
        if name and source.format != "pytorch"
    }


def test_via_picks_a_longer_route(project):
    config = project.write("m.yaml", "model: timm:resnet18\ntargets: [litert: {via: onnx-tf}]")
    steps = load.load(config).chains[0].steps
    assert [step.stage.gives for step in steps[:3]] == ["onnx", "saved-model", "litert"]


def test_a_lost_free_dimension_comes_with_sizes_to_fix():
    def signature(*shape):
        return Signature(inputs=(TensorSpec(name="x", dtype="int32", shape=shape),), outputs=())

    message = difference(signature("batch", "sequence"), signature(1, "sequence"))
    assert message.endswith('`inputs: {"x": {shape: [1, 128]}}`')
