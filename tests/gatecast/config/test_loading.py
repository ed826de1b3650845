"""A config as people save it, and its limits."""

import io
import json
import time
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gatecast.config.document import Document
from gatecast.config.project import load, project_of
from gatecast.planning.plan import make_plan
from gatecast_stages.errors import InputError

START = "model: timm:x\ntargets: [onnx]\n"

TREES = st.dictionaries(
    st.text("abé", min_size=1, max_size=3),
    st.recursive(
        st.integers()
        | st.booleans()
        | st.floats(allow_nan=False)
        | st.sampled_from(["no", "off", "1e-3", "12:30", "a #b", "C:\\my photos", "é", ""]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner),
        max_leaves=6,
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=100)
@given(
    TREES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_values_and_their_lines_do_not_depend_on_how_a_config_is_saved(tree, newline, encoding):
    YAML().dump(tree, text := io.StringIO())
    saved = f"# ours\n\n{text.getvalue()}\n".replace("\n", newline).encode(encoding)
    document = Document.parse(saved, "c")
    assert document.data == tree
    assert document.where((next(iter(tree)),)) == "c:3"


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*"[]{}:,-?'\"\\|>#%\t\n\n  ", "a: ", "&a ", "*a", "<<: ", "!!", "set", "1"]
        )
    )
)
def test_any_text_is_a_config_or_a_located_error(pieces):
    try:
        project_of(Document.parse(START + "".join(pieces), "c"), "c", None)
    except InputError as error:
        assert str(error).split(":")[1].isdecimal()


@given(st.sampled_from(["samples", "threads", "max_ratio", "latency", "repair"]), st.data())
def test_set_is_the_same_as_writing_the_value(key, data):
    value = json.dumps(data.draw(st.sampled_from([2, 0, -1, 0.5, "off", False, [1, 2], None])))

    def config(text, *overrides):
        try:
            return project_of(Document.parse(text, "c"), "c", None, overrides).config
        except InputError as error:
            return str(error).partition(": ")[2]

    assert config(START, f"gate.{key}={value}") == config(f"{START}gate: {{{key}: {value}}}")


def test_yaml_holds_no_surprises(project):
    text = f"{START}name: no\ngate: {{latency: off, repair: no, max_ratio: 1e-3, samples: 010}}"
    config = load(project.write("c.yaml", text)).config
    gate = config.gate
    assert (config.name, gate.latency, gate.repair) == ("no", "off", False)
    assert (gate.max_ratio, gate.samples) == (0.001, 10)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name: 1.10", "Put it in quotes"),
        ('data: {calibration: "my\\photos"}', "single quotes"),
        ('data: {calibration: "C:\\Users"}', "single quotes"),
        ("schedule: */5 * * * *", "in quotes"),
        ("gate: {threads: 1, threads: 2}", "duplicate key"),
        ("---\nmodel: b", "one config in each file"),
        ("name: \udce9", "UTF-8"),
        ("name: !!python/object/apply:os.getcwd []", "valid string"),
        ("inputs: {x: {shape: [-1, 3]}}", "give a free dimension a name"),
        ("inputs: {x: {shape: [null, 3]}}", "give a free dimension a name"),
        ("inputs: {x: {shape: [1x3x8x8]}}", "neither a size nor a name"),
        ("inputs: {x: {shape: [1, 3, 99999, 99999]}}", "over the limit of 4 GiB"),
        ("inputs: {x: {shape: [n, 999]}}\ngate: {dims: {n: [1, 9999999]}}", "over the limit"),
        ("retry_delay: .inf", "less than"),
        ("trust: [timm:y]", 'Did you mean "timm:x"?'),
        ("interpreter: c.yaml", "is not a program"),
        ("data: {classes: .}", "is not a file"),
        pytest.param(f"data: {{calibration: {'a' * 300}}}", "cannot be read", id="long name"),
    ],
)
def test_a_slip_is_named_with_its_remedy(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(START + text, "utf-8", "surrogateescape")
    with pytest.raises(InputError, match=rf"c\.yaml:\d: .*{words}"):
        make_plan(load(tmp_path / "c.yaml"))


def multiplied(form, last):
    levels = (f"a{n + 1}: &a{n + 1} {form.format(', '.join([f'*a{n}'] * 9))}" for n in range(12))
    return "\n".join(["a0: &a0 {k: 1}", *levels, last])


OVER = {
    "size": ("#" * 300_000, "over 256 KiB"),
    "brackets": ("a: " + "[" * 5000, "nested over 32"),
    "depth": ("a: " + "[" * 40 + "]" * 40, "nested over 32"),
    "cycle": ("a: &a [*a]", "nested over 32"),
    "aliases": (multiplied("[{}]", ""), "expands to over"),
    "merges": (multiplied("{{<<: [{}]}}", ""), "expands to over"),
    "key": (multiplied("!!set {{? [{}]}}", "? *a12\n: 1"), "expands to over"),
    "text": (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 300}]", "expands to over"),
}


@pytest.mark.parametrize("kind", OVER)
def test_a_config_past_a_limit_is_refused_quickly(project, kind):
    start = time.process_time()
    with pytest.raises(InputError, match=rf"c\.yaml:\d+: .*{OVER[kind][1]}"):
        load(project.write("c.yaml", OVER[kind][0]))
    assert time.process_time() - start < 5


def test_set_cannot_nest_without_end(project):
    with pytest.raises(InputError, match="nested over 32"):
        load(project.write("c.yaml", START), ["gate.threads" + ".a" * 5000 + "=1"])


def test_a_folder_whose_name_is_not_text_is_refused(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        make_plan(project_of(Document.parse(START, "c"), "c", tmp_path / "caf\udce9"))


def test_paths_are_found_as_other_systems_write_them(project):
    project.write("my files/café.ONNX", "")
    written = unicodedata.normalize("NFD", "my files\\café.ONNX")
    plan = make_plan(load(project.write("model (2).YML", f"model: {written}\ntargets: [onnx]")))
    assert plan.load.options.model == str(project.folder / "my files/café.ONNX")
    assert plan.project.config.name == "model-2"


@pytest.mark.parametrize(
    ("trust", "trusted"),
    [
        ("false", []),
        ("true", ["w.pt"]),
        ("[hf:a/b]", ["hf:a/b"]),
        ("[w.pt, hf:c/d]", ["w.pt", "hf:c/d"]),
    ],
)
def test_trust_covers_only_the_sources_that_it_names(project, trust, trusted):
    project.write("w.pt", "")
    sources = "model: w.pt\narchitecture: hf:a/b\ndata: {processor: hf:c/d}"
    plan = make_plan(load(project.write("c.yaml", f"{sources}\ntargets: [onnx]\ntrust: {trust}")))
    found = {
        "w.pt": plan.load.options.trust,
        "hf:a/b": plan.load.options.trust_architecture,
        "hf:c/d": plan.project.config.trusts("hf:c/d"),
    }
    assert [name for name, allowed in found.items() if allowed] == trusted
