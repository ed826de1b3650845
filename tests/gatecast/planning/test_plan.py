import copy
import json
import re
import subprocess
import sys
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gatecast
from gatecast.config.project import load
from gatecast.planning import devices, plan
from gatecast.planning.plan import make_plan
from gatecast.steps import all_targets
from gatecast.system.home import home
from gatecast_stages.errors import InputError

START = "model: m.onnx\ndata: {calibration: s.npy}\n"
MANY = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def planned(project):
    """From a config's text to its first chain, by id. Planning opens no model and no sample."""
    for name in ("m.onnx", "m.tflite", "s.npy", "own.py"):
        project.write(name, "")

    def steps(text, *overrides):
        chains = make_plan(load(project.write("c.yaml", text), overrides)).chains
        return {step.id: step for step in chains[0].steps}

    return steps


@pytest.fixture
def gpu(monkeypatch):
    def present(found):
        for module in (devices, plan):
            monkeypatch.setattr(module, "has_gpu", lambda: found)

    return present


def stages(*entries):
    return START + "stages:\n" + "".join(f"  - {entry}\n" for entry in entries)


MISTAKES = [
    (START + "target: [onnx]", 3, 'unknown key "target". Did you mean "targets"?'),
    (START + "targets: [onnx-int9]", 3, 'Did you mean "onnx-int8"?'),
    (START + "targets: onnx", 3, "needs a list, as in [onnx]"),
    (START + "targets: []", 3, "is empty"),
    (START + "targets:\n- onnx\n- onnx", 5, "listed twice"),
    (START + "targets:\n- onnx-int8:\n  ranges: mse", 4, "Indent ranges further than onnx-int8"),
    (START + "targets:\n- [onnx]", 4, "write each of the targets as"),
    (START + "targets: [onnx]\nlatency: off", 4, 'There is one under "gate"'),
    (START + "targets: [onnx]\nmean: 0.5", 4, 'There is one under "data.image"'),
    (START + "targets:\n- onnx: {latency: off}", 4, 'There is one under "gate"'),
    (stages("quantize: {max_ratio: 0.5}"), 4, 'There is one under "gate"'),
    (START + "targets: [onnx]\ninputs: {shape: {shap: [1]}}", 4, 'Did you mean "shape"?'),
    ("model: m.onnx\ntargets: [onnx]\ndata: photos", 3, "as in {calibration: value}"),
    (START + "targets:\n- onnx-int8:\n    rangs: mse", 5, 'Did you mean "ranges"?'),
    (START + "targets:\n- onnx-int8:\n    ranges: msee", 5, 'Did you mean "mse"?'),
    (START + "targets:\n- onnx-int8:\n    quantize: 3", 5, "needs keys and values"),
    (START + "targets:\n- onnx-int8:\n    quantize:\n      percentile: 7", 6, "greater than 50"),
    (START + "targets:\n- onnx-dynamic: {ranges: mse}", 4, "mode: static"),
    (START + "targets:\n- onnx: {via: magic}", 4, "Remove it"),
    (START + "targets: [onnx]\ngate:\n  latency: of", 5, 'Did you mean "off"?'),
    (START + "targets: [onnx]\ngate:\n  min_cosine: .nan", 5, "Write a number"),
    (START + "targets: [onnx]\ngate:\n  repairs: [nothing]", 5, "Choose from"),
    (START + "targets: [onnx]\ngate:", 4, "has no value"),
    (START + "targets: [onnx]\ntargets: [litert]", 4, "duplicate key"),
    (START + "targets: [onnx]\nstages: [optimize]", 1, "Keep one"),
    (START + "targets: [onnx]\nname: ../up", 4, "no slash"),
    (START + "targets:\n\t- onnx", 4, "Indent with spaces"),
    (START + "targets: [onnx]\nname: a\n  b: c", 5, "Check the indentation"),
    (START, 1, "Add, for example"),
    ("", 1, "needs at least"),
    ("targets: [onnx]", 1, '"model" is missing'),
    ("targets: [onnx]\nmodel: gone.onnx", 2, "relative to the config"),
    ("targets: [onnx]\nmodel: tim:resnet18", 2, 'Did you mean "timm:"?'),
    ("model: m.onnx\ntargets: [onnx-int8]", 2, "Add `data: {calibration"),
    ("model: m.onnx\ntargets: [onnx]\ndata:\n  calibration: gone/", 4, "does not exist"),
    ("model: m.onnx\ntargets: [onnx]\ndata:\n  image:\n    meen: 1", 5, 'Did you mean "mean"?'),
    ("model: timm:x\nstages:\n- optimize", 3, "Put `- export: {to: onnx}` before it"),
    ("model: timm:x\nstages:\n- export", 3, '"to" is missing'),
    (stages("optimize", "quantise"), 5, 'Did you mean "quantize"?'),
    (stages("calibrate", "quantize: {mode: statc}"), 5, 'Did you mean "static"?'),
    (stages("quantize"), 4, "Put `- calibrate` before it"),
    (stages("calibrate", "quantize", "quantize"), 6, "already quantized"),
    (stages("quantize: {mode: dynamic}", "calibrate"), 5, "Put calibrate before quantize"),
    (stages("export: {to: litert}"), 4, "Use convert"),
    (stages("convert: {to: onnx}"), 4, "already onnx"),
    (stages("optimize: {to: onnx}"), 4, "Remove it"),
    (stages("optimize: {id: a}", "verify: {id: a}"), 5, "Rename it"),
    (stages("python"), 4, '"call" is missing'),
    (stages("python: {call: own.py}"), 4, "file.py:function"),
    (stages("python: {call: 'gone.py:edit'}"), 4, "does not exist"),
    (stages("verify: {metric: top2}"), 4, "Did you mean"),
    (stages("verify: {metric: 'gone.py:score'}"), 4, "does not exist"),
    (stages("verify: {max_drop: 2}"), 4, "write 0.02"),
]


@pytest.mark.parametrize(("text", "line", "remedy"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_gets_its_file_line_and_remedy(planned, text, line, remedy):
    with pytest.raises(InputError, match=rf"c\.yaml:{line}: .*{re.escape(remedy)}"):
        planned(text)


def test_a_mistake_exits_2_before_anything_is_installed_or_run(project, monkeypatch):
    monkeypatch.setenv("GATECAST_HOME", str(project.folder / "empty"))
    project.write("c.yaml", "model: timm:resnet18\ntargets:\n  - onnx\n  - onnx-int8\n")
    for command in ("run", "check"):
        done = project.cli(command, "c.yaml")
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("c.yaml:4: static quantization needs samples")
    assert not home().exists() and not project.out.exists()


def test_planning_imports_no_framework(project):
    targets = ", ".join(all_targets())
    project.write("s.npy", "")
    project.write("c.yaml", f"model: hf:x\ndata: {{calibration: s.npy}}\ntargets: [{targets}]")
    script = (
        "import sys; from gatecast.commands.root import app; import gatecast.api\n"
        "app(['check', 'c.yaml'], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.folder, capture_output=True, text=True
    )
    assert "onnx-int8: export" in done.stdout, done.stderr
    imported = {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}
    frameworks = {"numpy", "PIL", "onnx", "onnx_ir", "onnxruntime", "ai_edge_litert", "prefect"}
    assert not imported & {*frameworks, "torch", "tensorflow"}


VALID = {
    "model": "m.onnx",
    "inputs": {"x": {"shape": ["batch", 3], "dtype": "float32"}},
    "data": {"calibration": "s.npy", "image": {"crop": [8, 8], "mean": [0.5]}},
    "gate": {"threads": 1, "dims": {"batch": [1, 2]}, "latency": "warn"},
}
CHAINS = [
    {"targets": ["onnx", {"onnx-int8": {"ranges": "mse", "verify": {"gate": {"samples": 5}}}}]},
    {"targets": [{"onnx-int8": {"layout": "nhwc", "batch": 2, "via": None}}]},
    {"stages": [{"python": {"call": "own.py:f", "id": "own"}}, "calibrate", {"quantize": {}}]},
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text("a: -\0é", max_size=6)
    | st.sampled_from(["~no-such-user/a", "onnx", "static", "python:"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    """Every holder and key in a tree."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@MANY
@given(st.sampled_from(CHAINS), st.data())
def test_an_unknown_key_at_any_depth_is_named_at_its_line(planned, chain, data):
    config = copy.deepcopy(VALID | chain)
    assert planned(json.dumps(config))
    free = (config["inputs"], config["gate"]["dims"], *config.get("targets", config.get("stages")))
    holders = [config, *(holder[key] for holder, key in places(config))]
    closed = [h for h in holders if isinstance(h, dict) and not any(h is f for f in free)]
    data.draw(st.sampled_from(closed))["stray"] = 1
    text = json.dumps(config, indent=1)
    line = text[: text.index("stray")].count("\n") + 1
    with pytest.raises(InputError, match=rf'c\.yaml:{line}: unknown key "stray".*(Did|Choose)'):
        planned(text)


@MANY
@given(st.sampled_from(CHAINS), st.data(), VALUES)
def test_any_value_in_any_place_gives_a_plan_or_a_located_error(planned, chain, data, value):
    config = copy.deepcopy(VALID | chain)
    holder, key = data.draw(st.sampled_from(list(places(config))))
    holder[key] = value
    try:
        assert planned(json.dumps(config, indent=1))
    except InputError as error:
        assert re.search(r"^\S*c\.yaml:\d+: \S", str(error))


ENTRIES = [
    "optimize", "calibrate", "quantize", "quantize: {mode: dynamic}", "quantize: {ranges: mse}",
    "verify", "adapt: {layout: nhwc}", "python: {call: 'own.py:f'}", "convert: {to: litert}",
    "convert: {to: onnx}", "calibrate: {batch: 2}",
]  # fmt: skip


@MANY
@given(st.lists(st.sampled_from(ENTRIES), min_size=1, max_size=5))
def test_any_chain_that_is_planned_can_run(planned, entries):
    try:
        steps = planned(stages(*entries)).values()
    except InputError as error:
        assert 4 <= int(re.search(r"c\.yaml:(\d+): ", str(error))[1]) < 4 + len(entries)
        return
    format, calibration = "onnx", None
    for step in steps:
        assert step.stage.takes == format
        if step.mode == "static":
            assert calibration.options.histograms >= step.options.needs_histograms
        if step.stage.gives:
            format, calibration = step.stage.gives, None
        elif step.kind == "calibrate":
            calibration = step
    assert sum(bool(step.mode) for step in steps) <= 1


@pytest.mark.parametrize(
    "value", ["2027-13-01", "!!int x", "!!set {a}", "!!pairs [a: 1]", "!!binary =", "!x y", "*none"]
)
def test_odd_yaml_is_bad_input(planned, value):
    with pytest.raises(InputError, match=r"c\.yaml:\d"):
        planned(f"{START}targets: [onnx]\nname: {value}")


def test_set_reaches_the_flow_a_target_and_a_stage(planned):
    steps = planned(
        START + "targets: [onnx-int8]\ngate: {samples: 7}",
        "gate.latency=off",
        "targets.onnx-int8.ranges=percentile",
        "stages.quantize.percentile=99.9",
        "quantize.gate.max_ratio=0.5",
    )
    options, gate = steps["quantize"].options, steps["quantize"].gate
    assert (options.ranges, options.percentile) == ("percentile", 99.9)
    assert (gate.latency, gate.samples, gate.max_ratio) == ("off", 7, 0.5)
    assert steps["optimize"].gate.max_ratio is None
    assert steps["calibrate"].options.histograms


def test_set_changes_one_place_though_an_alias_shares_it(planned):
    text = START + "gate: &g {samples: 7}\nstages:\n- optimize: {gate: *g}"
    assert planned(text, "gate.samples=9")["optimize"].gate.samples == 7


@pytest.mark.parametrize(
    ("override", "remedy"),
    [
        ("gate.threads", "KEY=VALUE"),
        ("gate.thraeds=2", 'Did you mean "threads"?'),
        ("threads=2", 'under "gate"'),
        ("gate.samples=many", "valid integer"),
        ("gaet.threads=2", 'Did you mean "gate"?'),
        ("quantise.mode=dynamic", 'Did you mean "quantize"?'),
        ("quantize.mode=fast", "Choose from"),
        ("stages.quantize=1", "name an option too"),
        ("targets.onnx-int4.io=int8", 'Did you mean "onnx-int8"?'),
        ("targets.onnx-int8.rangs=mse", 'Did you mean "ranges"?'),
        ("targets=[onnx", "expected"),
    ],
)
def test_a_bad_set_is_quoted_with_its_remedy(planned, override, remedy):
    with pytest.raises(InputError, match=f"^--set {re.escape(override)}: .*{re.escape(remedy)}"):
        planned(START + "targets: [onnx-int8]", override)


def test_a_model_that_changed_after_calibration_is_calibrated_again(planned):
    steps = planned(stages("calibrate", "optimize", "quantize"))
    assert list(steps) == ["calibrate", "optimize", "calibrate-2", "quantize"]


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_target_adapts_only_when_asked(planned, format):
    text = f"model: timm:x\ntargets:\n- {format}"
    assert "adapt" not in planned(text)
    assert planned(text + ": {layout: nhwc}")["adapt"].options.layout == "nhwc"
    assert planned(text + ": {adapt: {layout: nhwc}}")["adapt"].options.layout == "nhwc"
    assert planned(text, "adapt.fold_normalisation=true")["adapt"].options.fold_normalisation


def test_via_pins_its_own_converter_and_no_other(planned):
    steps = planned("model: timm:x\ntargets: [saved-model: {via: onnx-tf}]")
    assert [step.stage.via for step in steps.values() if step.pinned_via] == ["onnx-tf"]


def test_via_pt2e_replaces_calibrate_and_quantize(planned):
    text = "model: timm:x\ndata: {calibration: s.npy}\ntargets:\n- litert-int8"
    assert planned(text)["quantize"].stage.via is None
    steps = planned(text + ": {via: pt2e}")
    assert list(steps) == ["export", "optimize", "quantize", "verify"]
    assert steps["quantize"].stage.via == "pt2e"
    with pytest.raises(InputError, match="needs a PyTorch source"):
        planned(text.replace("timm:x", "m.tflite") + ": {via: pt2e}")
    with pytest.raises(InputError, match="would undo adapt"):
        planned(text + ": {via: pt2e, layout: nhwc}")


def toolchains(steps):
    return [step.stage.toolchain for step in steps.values() if step.kind == "calibrate"]


def test_without_a_gpu_auto_installs_nothing_more_and_cuda_is_refused(planned, gpu):
    gpu(False)
    text = START + "targets:\n- onnx-int8: {device: auto, batch: 8}"
    assert planned(text) == planned(START + "targets: [onnx-int8]")
    with pytest.raises(InputError, match=r"c\.yaml:4: .*Use `device: auto`"):
        planned(text.replace("auto", "cuda"))


def test_with_a_gpu_auto_takes_it(planned, gpu):
    gpu(True)
    text = "model: timm:x\ndata: {calibration: s.npy}\ntargets:\n- "
    assert toolchains(planned(text + "onnx-int8")) == ["runtimes"]
    assert toolchains(planned(text + "onnx-int8: {device: auto}")) == ["runtimes", "cuda"]
    steps = planned(text + "litert-int8: {device: cuda, ranges: mse}")
    assert toolchains(steps) == ["runtimes", "tensorflow", "cuda"]
    assert steps["calibrate"].options.histograms


def test_hidden_gpus_are_not_found(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "from gatecast.planning.devices import has_gpu; print(has_gpu())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("net.keras", "outputs: [y]", '"outputs" is for .*PyTorch models, .*frozen graphs'),
        ("net.pb", "inputs: {rate: {value: 1}}", '"value" is for .*ONNX files'),
        ("net.pb", "outputs: [y]", None),
        ("net.pb", "signature: a", '"signature" is for LiteRT files, SavedModels'),
        ("net.tflite", "signature: a", None),
        ("timm:x", "architecture: timm:y", '"architecture" is for files of weights'),
        ("net.pt", "architecture: resnet", "one of timm:NAME, .*python:file.py:function, hf:REPO"),
        ("net.pt", "architecture: timm:y\nhead: none", '"head" is for Hugging Face models'),
        ("net.pt", "architecture: hf:y\nhead: none", None),
    ],
)
def test_a_source_takes_only_the_keys_that_it_declares(project, model, keys, message):
    project.write(model, "")
    config = project.write("c.yaml", f"model: {model}\ntargets: [onnx]\n{keys}")
    with pytest.raises(InputError, match=message) if message else nullcontext():
        assert gatecast.load(config).chains
