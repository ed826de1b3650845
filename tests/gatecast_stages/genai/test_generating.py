import html
import json
import re
import shutil
import subprocess

import pytest

import gatecast
from gatecast.workers.toolchains import Toolchain
from gatecast.workflows.compare import compare
from tests.support.project import passed, stages

UNTIMED = {"latency": "off"}


def usage(build, argument):
    """What the package's script prints, with onnxruntime-genai alone."""
    command = [Toolchain("genai").python, build.artifact.with_name("usage.py"), argument]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_a_llama_becomes_a_folder_that_generates_as_its_source_does(project):
    result = project.run("""
        model: llama
        data: {calibration: prose.txt, evaluation: prose.txt}
        targets: [{genai: {package: {}}}]
        gate: {latency: warn}
    """)
    build = passed(result)
    export, verify = stages(build)["export"], stages(build)["verify"]
    assert [timing.dims for timing in export.timings] == [{"context": 32}, {"context": 80}]
    for timing in export.timings:
        assert [pace.first_token_ms < 1000 for pace in timing.paces] == [True, True]
        assert all(pace.tokens_per_second > 1 for pace in timing.paces)
    logits, score = verify.fidelity["outputs"]["logits"], verify.fidelity["scores"]["perplexity"]
    assert logits["agreement"] == 1 and logits["divergence"] < 1e-5
    assert (
        score["baseline"] == pytest.approx(score["candidate"], rel=1e-4) and score["baseline"] < 140
    )
    assert len(verify.generations) == 3
    assert all(before == after and before.text for before, after in verify.generations)
    _, answer = verify.generations[0]
    assert usage(build, answer.prompt).startswith(answer.text.strip())
    report = result.report.read_text()
    assert answer.prompt in report and "tokens a second" in report
    assert "tokens a second" in build.artifact.with_name("README.md").read_text()


def test_the_users_text_is_shown_only_on_request_and_is_never_published(project):
    project.write("private.txt", "<script>alert(1)</script> a private line\n" * 30)
    config = (
        "{model: llama, data: {calibration: private.txt}, targets: [genai], gate: {latency: off}}"
    )
    assert "private line" not in project.run(config).report.read_text()
    result = project.run(config, "gate.examples=with-data", "name=shown")
    report = result.report.read_text()
    assert "private line" in report and "&lt;script&gt;" in report and "<script>alert" not in report
    assert "private line" not in passed(result).artifact.with_name("manifest.json").read_text()
    assert "private line" not in result.model_dump_json()
    assert "private line" not in project.run(config, "name=shown").report.read_text()


def test_whisper_is_built_whole_and_scored_on_its_transcripts(project):
    config = """
        model: hf:whisper
        data: {calibration: speech/01.wav}
        targets: [{genai: {package: {}}}]
        gate: {latency: off, examples: with-data}
    """
    build = passed(result := project.run(config))
    assert {"encoder.onnx", "decoder.onnx"} <= {file.name for file in build.artifact.iterdir()}
    texts = re.findall(r'<p class="text">(.*?)</p>', result.report.read_text(), re.DOTALL)
    _, before, after = map(html.unescape, texts)
    assert before == after and after
    assert usage(build, "speech/01.wav")
    said = {"file": "speech/01.wav", "transcript": f'"{after.upper()}!" One more.'}
    project.write("said.jsonl", json.dumps(said))
    scored = passed(project.run(config, "data.evaluation=said.jsonl"))
    score, words = stages(scored)["verify"].fidelity["scores"]["wer"], len(after.split())
    assert 0 < score["baseline"] == score["candidate"] <= 2 / (words + 1)


def test_compare_rejects_plain_rounding_and_names_the_layer(project):
    models = [project.folder / f"outliers-{precision}" for precision in ("fp32", "int4")]
    row = compare(*models, UNTIMED, project.folder / "prose.txt")
    assert row.verdict == "fail" and "of divergence, and may have 0.18 nats" in row.cause
    assert "layers.0/mlp/" in row.cause.partition("Most is lost in")[2]
    score = row.fidelity["scores"]["perplexity"]
    assert score["candidate"] > 1.15 * score["baseline"]
    assert compare(models[0], models[0], UNTIMED).verdict == "pass"


def test_compare_passes_no_quantized_model_without_enough_text(project):
    model = project.folder / "outliers-int4"
    with pytest.raises(gatecast.InputError, match="only real text can show"):
        compare(model, model, UNTIMED)
    with pytest.raises(gatecast.InputError, match="too little text"):
        compare(model, model, UNTIMED, project.write("few.txt", "Only a few words.\n"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("model: gpt2", "GPT2LMHeadModel, which the genai targets cannot build"),
        ("model: gpt2", "run again with --target best"),
        ("model: llama\ninputs: {input_ids: {shape: [1, 8]}}", "Remove `inputs`"),
        ("model: llama\ndata: {calibration: speech}", "holds audio, but the model takes text"),
        ("model: whisper\ndata: {calibration: prose.txt}", "holds text, but the model takes audio"),
    ],
)
def test_what_cannot_be_built_is_bad_input(project, config, words):
    result = project.run(f"{config}\ntargets: [genai]")
    assert result.exit_status == 2 and words in result.builds[0].message


@pytest.mark.parametrize(
    ("decoder", "words"),
    [
        ({"session_options": {"custom_ops_library": "ops.so"}}, "could run code"),
        ({"filename": "../outliers-int4/model.onnx"}, "has no file model.onnx"),
        ({"session_options": {"provider_options": [{"cuda": {}}]}}, "built for the CPU"),
        ({"session_options": {"enable_profiling": "profile"}}, "Remove `enable_profiling`"),
        ({"head_size": "wide"}, "refuses genai_config.json: .*head_size"),
        ({"filename": None}, "does not describe a language model"),
    ],
)
def test_a_folder_is_screened_before_the_runtime_sees_it(project, decoder, words):
    file = project.folder / "outliers-fp32" / "genai_config.json"
    config = json.loads(file.read_text())
    config["model"]["decoder"] |= decoder
    file.write_text(json.dumps(config))
    with pytest.raises(gatecast.InputError, match=words):
        compare(file.parent, file.parent, UNTIMED)


def edit(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def test_compare_rejects_another_tokenizer_or_template_but_not_another_way_to_save_them(project):
    folder, other = project.folder / "outliers-fp32", project.folder / "other"
    shutil.copytree(folder, other)
    words, template = other / "tokenizer.json", other / "chat_template.jinja"
    edit(words)
    edit(other / "tokenizer_config.json", chat_template=template.read_text() + "\n")
    template.unlink()
    assert compare(folder, other, UNTIMED).verdict == "pass"
    edit(words, normalizer={"type": "Lowercase"})
    template.write_text("{{ messages[0]['content'] }}")
    row = compare(folder, other, UNTIMED | {"reproducer": "off"})
    assert "not have the baseline's tokenizer or chat template" in row.failures["signature"]
    assert row.cause.endswith("--signature off")
    assert compare(folder, other, UNTIMED, same_signature=False).verdict == "pass"


def test_a_folder_is_read_as_older_tools_and_windows_save_it(project):
    folder = project.folder / "outliers-fp32"
    config, template = folder / "genai_config.json", folder / "chat_template.jinja"
    twice = '"session_options": {"custom_ops_library": "none.so"}, "session_options"'
    config.write_text(config.read_text().replace('"session_options"', twice), "utf-16")
    edit(folder / "tokenizer_config.json", chat_template=(wanted := template.read_text()))
    template.unlink()
    build = passed(project.run("{model: outliers-fp32, targets: [genai], gate: {latency: off}}"))
    assert (build.artifact / template.name).read_text() == wanted
    assert "library" not in (build.artifact / config.name).read_text()


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_damaged_tokenizer_is_bad_input(project, name):
    folder = project.write(f"outliers-fp32/{name}", '{"cut').parent
    with pytest.raises(gatecast.InputError, match=f"{name} (cannot be read|is missing or damaged)"):
        compare(folder, folder, UNTIMED)


def test_padding_that_training_left_in_a_tokenizer_does_not_dilute_the_text(project):
    folder, text = project.folder / "outliers-fp32", project.folder / "prose.txt"
    plain = compare(folder, folder, UNTIMED, text).fidelity["scores"]
    padding = {"strategy": {"Fixed": 128}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    edit(folder / "tokenizer.json", padding=padding | {"pad_token": "<|endoftext|>"})
    assert compare(folder, folder, UNTIMED, text).fidelity["scores"] == plain


def test_a_base_model_keeps_its_first_token_and_its_generation_settings(project):
    folder, end = project.folder / "llama", "<|endoftext|>"
    (folder / "chat_template.jinja").unlink()
    single = [{"SpecialToken": {"id": end, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    marks = {"type": "TemplateProcessing", "single": single, "pair": single}
    marks["special_tokens"] = {end: {"id": end, "ids": [0], "tokens": [end]}}
    edit(folder / "tokenizer.json", post_processor=marks)
    edit(folder / "generation_config.json", repetition_penalty=1.25)
    config = "{model: llama, targets: [genai: {package: {}}], gate: {latency: off}}"
    build = passed(project.run(config))
    search = json.loads((build.artifact / "genai_config.json").read_text())["search"]
    assert search["repetition_penalty"] == 1.25
    assert all(before == after for before, after in stages(build)["verify"].generations)
    usage(build, "")  # The runtime refuses a prompt without any token.


@pytest.mark.long
def test_a_chat_template_that_the_runtime_fills_in_otherwise_stops_the_export(project):
    project.write("llama/chat_template.jinja", "{{ messages[0]['content'] }} {{ 7 / 2 }}")
    (build,) = project.run("{model: llama, targets: [genai], gate: {latency: off}}").builds
    assert build.stopped_at == "export" and "fills in the chat template as" in build.message


def test_best_tries_the_targets_that_a_folder_and_its_data_allow(project):
    def entrants(model, **options):
        text = json.dumps({"model": model, "targets": ["best"], **options})
        return [chain.entrant for chain in gatecast.load(project.write("a.yaml", text)).chains]

    assert entrants("outliers-fp32") == ["source", "genai"]
    assert entrants("llama", targets=[{"best": {"among": "genai"}}]) == ["genai"]
    with_text = entrants("outliers-fp32", data={"calibration": "prose.txt"})
    assert sorted(with_text) == ["genai", "genai-int4", "genai-int8", "source"]


def test_a_folder_brings_no_other_file_along(project):
    folder = project.folder / "outliers-fp32"
    (folder / "notes.txt").symlink_to(project.folder / "prose.txt")
    with pytest.raises(gatecast.InputError, match=r"no file notes\.txt of its own"):
        compare(folder, folder, UNTIMED)


def test_a_decoder_that_scores_only_its_last_token_is_still_compared_at_each(project):
    models = (project.folder / f"outliers-{kind}" for kind in ("fp32", "pruned"))
    row = compare(*models, UNTIMED)
    assert row.verdict == "pass" and row.fidelity["outputs"]["logits"]["sqnr_db"] > 80


@pytest.mark.long
def test_a_new_version_is_held_against_the_published_one(project):
    config = "{name: m, targets: [genai], data: {evaluation: prose.txt}, gate: {latency: off}}"
    passed(project.run(config, "model=outliers-fp32"))
    (build,) = project.run(config, "model=outliers-int4", "regression.mode=enforce").builds
    assert build.status == "rejected" and "perplexity rose from" in build.message


def test_each_target_starts_from_the_source_that_leads_to_it(project):
    plan = gatecast.load("llama", targets=["onnx", "genai", "litert"])
    parts = {part.load.stage.gives: list(part.targets) for part in plan.parts}
    assert parts == {"pytorch": ["onnx", "litert"], "transformers": ["genai"]}


@pytest.mark.long
def test_a_target_without_a_cache_says_so_beside_one_that_has_it(project):
    result = project.run("{model: llama, targets: [onnx, genai], gate: {latency: off}}")
    plain, cached = passed(result), result.builds[1]
    assert any("no key-value cache" in line and "genai-int4" in line for line in plain.warnings)
    assert cached.target == "genai" and not cached.warnings
