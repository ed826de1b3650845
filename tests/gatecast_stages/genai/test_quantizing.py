import json
import wave

import onnx
import pytest

import gatecast
from gatecast.measuring.model_process import Subject
from tests.gatecast_stages.genai.test_generating import usage
from tests.support.project import passed, stages

TEXT = "data: {calibration: prose.txt, evaluation: prose.txt}\ngate: {latency: off}\n"


def bits_by_layer(build, graph="model.onnx"):
    nodes = onnx.load(build.artifact / graph).graph.node
    return {n.name: a.i for n in nodes for a in n.attribute if a.name == "bits"}


def test_int4_keeps_a_model_that_plain_rounding_ruins_and_its_choice_can_be_pinned(project):
    config = f"model: outliers-fp32\n{TEXT}targets: [genai-int4]"
    build = passed(result := project.run(config))
    score = stages(build)["verify"].fidelity["scores"]["perplexity"]
    assert score["candidate"] < 1.03 * score["baseline"]
    bits, wide = bits_by_layer(build), stages(build)["quantize"].facts["wide_layers"]
    assert set(bits.values()) == {4, 8} and all(bits[name] == 8 for name in wide)
    assert f"wide_layers: {json.dumps(wide)}" in result.report.read_text()
    chosen = (build.artifact / "model.onnx").read_bytes()
    pinned = passed(project.run(config, f"targets.genai-int4.wide_layers={wide}"))
    assert (pinned.artifact / "model.onnx").read_bytes() == chosen
    narrow = passed(project.run(config, "targets.genai-int4.growth=0"))
    assert set(bits_by_layer(narrow).values()) == {4}
    assert 1 < len(chosen) / (narrow.artifact / "model.onnx").stat().st_size <= 1.2


def test_int8_stores_the_tied_embedding_once_and_leaves_what_is_excluded(project):
    target = "genai-int8: {exclude: ['*layers.1/attn/o_proj*'], package: {}}"
    build = passed(project.run(f"model: llama\n{TEXT}targets: [{target}]"))
    assert stages(build)["verify"].fidelity["outputs"]["logits"]["divergence"] < 0.002
    graph = onnx.load(build.artifact / "model.onnx").graph
    assert [n.name for n in graph.node if n.op_type == "MatMul"] == [
        "/model/layers.1/attn/o_proj/MatMul"
    ]
    assert sum(512 in weight.dims and "levels" in weight.name for weight in graph.initializer) == 1
    assert usage(build, "the Work")


@pytest.mark.parametrize(
    "target", ["genai-int8", pytest.param("genai-int4", marks=pytest.mark.long)]
)
def test_both_of_whispers_graphs_are_quantized(project, target):
    for clip in sorted((project.folder / "speech").glob("*.wav")):
        for cut in (2000, 4000):  # The gate needs 16 different clips.
            with wave.open(str(clip)) as whole, wave.open(f"{clip}-{cut}.wav", "wb") as part:
                part.setparams(whole.getparams())
                part.writeframes(whole.readframes(whole.getnframes())[2 * cut :])
    config = "model: hf:whisper\ndata: {calibration: speech}\ngate: {latency: off}\n"
    build = passed(project.run(f"{config}targets: [{target}: {{package: {{}}}}]"))
    encoder = {node.op_type for node in onnx.load(build.artifact / "encoder.onnx").graph.node}
    assert "MatMulInteger" in encoder and not encoder & {"Attention", "MultiHeadAttention"}
    assert stages(build)["verify"].fidelity["outputs"]["logits"]["divergence"] < 0.05
    assert "/lm_head/MatMul" in bits_by_layer(build, "decoder.onnx")
    assert usage(build, "speech/01.wav")


@pytest.mark.parametrize(
    ("model", "target", "words"),
    [
        ("outliers-fp32", "genai-int4: {wide_layers: [/lm_hed/MatMul]}", '"/lm_head/MatMul"?'),
        ("outliers-fp32", "genai-int8: {exclude: [MatMul]}", "no layer is left"),
        ("outliers-int4", "genai-int8", "already quantized"),
    ],
)
def test_what_cannot_be_quantized_is_bad_input(project, model, target, words):
    result = project.run(f"model: {model}\n{TEXT}targets: [{target}]")
    assert result.exit_status == 2 and words in result.builds[0].message


def test_a_rejected_int4_leads_to_int8(project):
    config = f"model: outliers-fp32\n{TEXT}targets: [genai-int4: {{gate: {{tolerance: 0.001}}}}]"
    (build,) = project.run(config).builds
    assert build.status == "rejected" and build.next_step.flags == ["--target", "genai-int8"]
    assert passed(project.run(targets=["genai-int8"])).target == "genai-int8"


def test_the_gate_after_quantize_does_not_load_the_source_as_a_third_model(project, monkeypatch):
    spawned, spawn = [], Subject.spawn
    monkeypatch.setattr(Subject, "spawn", lambda one: (spawned.append(one), spawn(one))[1])
    config = "model: llama\ndata: {calibration: prose.txt}\ngate: {latency: off}\n"
    passed(project.run(f"{config}targets: [genai-int8]"))
    assert not any(
        one.model.format == "transformers" and "quantize" in one._log.name for one in spawned
    )
    assert any("quantize" in one._log.name for one in spawned)


def test_the_plan_is_refused_without_text_or_with_an_option_of_int4(project):
    with pytest.raises(gatecast.InputError, match="a few thousand words"):
        project.run("{model: llama, targets: [genai-int4]}")
    with pytest.raises(gatecast.InputError, match='"growth" needs weights: int4'):
        project.run(f"model: llama\n{TEXT}targets: [genai-int8: {{growth: 0.5}}]")
