"""Keys are equal exactly when what they stand for is, and a record is given back whole or not."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import RootModel

from gatecast.config.gate_settings import GateSettings
from gatecast.engine import run_stage
from gatecast.monitor import Monitor
from gatecast.steps import Step, all_stages
from gatecast.storage import code_keys
from gatecast.storage.store import Store
from gatecast.system.hashing import digest_path
from gatecast.system.home import home
from gatecast.workers.workspace import Workspace
from gatecast_stages.messages.feed import Feed

MANY = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
# Few names and bytes, so that two trees often differ only in where a boundary falls.
TREES = st.dictionaries(
    st.sampled_from(["a", "b", "ab", "c/a", "ca", ".d"]),
    st.sampled_from([b"", b"a", b"b", b"ab"]),
    max_size=3,
)
QUANTIZERS = [stage for stage in all_stages() if stage.kind == "quantize" and stage.via != "pt2e"]
PARTS = {
    "takes": ["onnx", "litert"],
    "mode": ["static", "dynamic", "float16"],
    "exclude": [(), ("a", "b"), ("a,b",), ("ab",)],
    "data": ["1", "2"],
    "labelled": [True, False],
    "sides": [{}, {"calibrate": "1"}, {"calibrate": "2"}, {"source": "1"}],
}
WORKS = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in PARTS.items()})


def digest(tree):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in tree.items():
            (path := Path(folder, name)).parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        return digest_path(Path(folder))


def key(parts, place):
    """`place` sets all that must not matter: folders, the step's name and its budgets."""
    stage = next(s for s in QUANTIZERS if s.takes == parts["takes"])
    options = stage.options(mode=parts["mode"], exclude=parts["exclude"])
    step = Step(f"step-{place}", stage, options, GateSettings(max_ratio=place))
    folder = home() / str(place)
    feed = Feed(inputs=(), path=folder, digest=parts["data"], labelled=parts["labelled"])
    work = run_stage.Work(step, None, feed, parts["sides"])
    return run_stage._key(Workspace(folder, Monitor()), work)


@MANY
@given(TREES, TREES)
def test_a_folders_digest_is_of_its_names_and_contents_alone(one, other):
    assert digest(one) == digest(dict(reversed(one.items())))
    assert (digest(one) == digest(other)) == (one == other)


@MANY
@given(WORKS, st.sampled_from([(name, v) for name, values in PARTS.items() for v in values]))
def test_a_stages_key_changes_with_each_of_its_inputs_and_with_nothing_else(parts, change):
    changed = parts | dict([change])
    assert (key(parts, 1) == key(changed, 2)) == (parts == changed)


@MANY
@given(st.dictionaries(st.text(), st.integers() | st.text()), st.integers(0), st.integers(1, 255))
def test_a_record_with_any_byte_changed_or_under_another_key_is_missing(content, place, bits):
    store, record = Store(home() / "store"), RootModel[dict](content)
    store.write("shelf", "key", record)
    assert store.read("shelf", "key", RootModel[dict]) == record
    stored = bytearray((path := store.root / "shelf" / "key.json").read_bytes())
    path.with_stem("other").write_bytes(stored)
    stored[place % len(stored)] ^= bits
    path.write_bytes(stored)
    assert [store.read("shelf", name, RootModel[dict]) for name in ("key", "other")] == [None, None]


def test_an_export_depends_on_the_code_that_builds_its_model_again(monkeypatch):
    def keys():
        steps = (Step("a", stage, stage.options(), GateSettings()) for stage in stages)
        return [run_stage._key(Workspace(home(), Monitor()), run_stage.Work(s)) for s in steps]

    def edited(name):
        return ("edited", []) if name.endswith("sources.hf") else read(name)

    stages = [next(s for s in all_stages() if s.kind == kind) for kind in ("export", "optimize")]
    before, read = keys(), code_keys._read_module
    monkeypatch.setattr(code_keys, "_read_module", edited)
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [False, True]
