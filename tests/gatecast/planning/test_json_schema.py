import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from gatecast.config.document import Document
from gatecast.planning.json_schema import json_schema
from gatecast.steps import all_targets

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def errors():
    validator = Draft202012Validator(json_schema())
    return lambda text: [e.message for e in validator.iter_errors(Document.parse(text, "").data)]


def test_the_command_prints_a_valid_schema(project):
    schema = json.loads(project.cli("schema").stdout)
    Draft202012Validator.check_schema(schema)
    assert schema == json_schema()
    assert all("description" in value for value in schema["properties"].values())


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda p: p.name)
def test_every_example_is_accepted(errors, path):
    assert not errors(path.read_text())


@pytest.mark.parametrize(
    "text",
    [
        f"targets: [{', '.join(all_targets())}]",
        "targets:\n- onnx:",
        "targets: [{litert-int8: {io: uint8, layout: nhwc, device: auto, gate: {repair: false}}}]",
        "targets: [{onnx-int8: {via: dynamo, opset: 18, quantize: {gate: {max_ratio: 0.6}}}}]",
        "targets: [onnx]\ngate: {threads: 2, latency: off, dims: {batch: [1, 8], side: 64}}",
        "targets: [onnx]\nschedule: '0 2 * * *'\ninputs: {x: {shape: [batch, 3], dtype: uint8}}",
        "stages: [{export: {to: onnx}}, optimize, {python: {call: 'a.py:f', id: own}}, calibrate]",
        "stages: [{verify: {metric: 'own.py:score', max_drop: 3}}, {verify: {metric: top5}}]",
    ],
)
def test_a_good_config_is_accepted(errors, text):
    assert not errors(f"model: timm:x\n{text}")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "targets: []",
        "targets: [onnx-int9]",
        "targets: [onnx]\nstages: [optimize]",
        "targets: [onnx]\ngaet: {}",
        "targets: [onnx]\ngate: {latency: maybe}",
        "targets: [onnx]\ngate: {threads: 0}",
        "targets: [onnx]\ngate: {repairs: [nothing]}",
        "targets: [onnx]\ndata: {image: {meen: 1}}",
        "targets: [{onnx: {ranges: mse}}]",
        "targets: [{onnx-int8: {ranges: best}}]",
        "targets: [{onnx-int8: {quantize: {id: own}}}]",
        "targets: [{onnx: {via: magic}}]",
        "targets: [{onnx: {}, litert: {}}]",
        "stages: [export]",
        "stages: [python]",
        "stages: [{export: {to: coreml}}]",
        "stages: [{optimize: {to: onnx}}]",
        "stages: [{verify: {metric: top2}}]",
    ],
)
def test_a_bad_config_is_refused(errors, text):
    assert errors(f"model: timm:x\n{text}")


def test_the_published_schema_is_current():
    published = ROOT / "docs" / "gatecast.schema.json"
    assert json.loads(published.read_text()) == json.loads(json.dumps(json_schema()))
