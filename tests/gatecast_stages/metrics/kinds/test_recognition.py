from types import SimpleNamespace

import numpy as np
import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.metrics.kinds import BUILT_IN
from gatecast_stages.metrics.kinds.arithmetic import sigmoid, softmax
from gatecast_stages.pytorch.transformer.output_kinds import kinds_of
from tests.gatecast_stages.metrics.kinds import layouts
from tests.gatecast_stages.metrics.kinds.layouts import LAYOUTS, normal, spec
from tests.support.judging import judge

pytestmark = pytest.mark.filterwarnings("error")
TEXT = tuple(spec("b", "s", name=name, dtype="int64") for name in ("ids", "attention_mask"))


def kinds(fidelity):
    return " ".join(dict.fromkeys(output.kind for output in fidelity.outputs.values()))


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout_gets_its_kind_and_none_of_its_outputs_goes_unjudged(name):
    make, inputs, expected = LAYOUTS[name]
    outputs = make()
    rounded = {
        key: array.astype(np.float16).astype(array.dtype) if array.dtype.kind == "f" else array
        for key, array in outputs.items()
    }
    fidelity, failures, _ = judge(outputs, rounded, inputs=inputs)
    assert (kinds(fidelity), failures) == (expected, {})
    for key, array in outputs.items():
        another_samples = outputs | {key: np.roll(array, 4, axis=0)}
        assert judge(outputs, another_samples, inputs=inputs)[1], key


@pytest.mark.parametrize(
    ("name", "axis", "columns"),
    [
        ("YOLOv5", 2, slice(5, None)),
        ("YOLOv8 with masks", 1, slice(24, None)),
        ("Darknet", 1, slice(26, 27)),
        ("NanoDet-Plus", 2, slice(80, None)),
    ],
)
def test_each_part_of_a_joined_head_is_judged(name, axis, columns):
    outputs = LAYOUTS[name][0]()
    key, head = next(iter(outputs.items()))
    damaged, part = head.copy(), (slice(None),) * axis + (columns,)
    damaged[part] = np.roll(head, 1, axis=0)[part]
    assert "(detection)" in judge(outputs, outputs | {key: damaged})[1]["outputs"]


def test_an_objects_points_are_held_to_its_size_and_not_to_the_pictures():
    (head,) = layouts.yolov8_with_points().values()
    moved = head.copy()
    moved[:, 5::3] += 3
    assert "of error in their other values" in judge(head, moved)[1]["outputs"]


def test_amounts_that_are_taken_for_logits_cannot_be_ruined_unseen():
    amounts = 10 * normal(6)
    ruined = np.where(amounts < amounts.max(axis=1, keepdims=True) - 8, -40, amounts)
    fidelity, failures, _ = judge(amounts, ruined)
    assert kinds(fidelity) == "classes"
    assert fidelity.outputs["y"].losses[-1].spent > 1
    assert failures
    stated = judge(amounts, ruined, kinds={"y": "classes"})[0].outputs["y"]
    assert not any("variation" in loss.name for loss in stated.losses)


def test_the_start_of_an_answer_is_a_class_among_a_texts_tokens():
    logits = [4 * row[: 10 + n] for n, row in enumerate(normal(40))]
    fidelity, failures, _ = judge(logits, [np.roll(row, 1) for row in logits], inputs=TEXT)
    assert kinds(fidelity) == "classes"
    assert "of the confident answers changed" in failures["outputs"]


@pytest.mark.parametrize(
    ("head", "labels", "shape", "kind"),
    [
        ("GPT2LMHeadModel", 2, (5, 40), "classes"),
        ("BertForSequenceClassification", 1, (1,), "score"),
    ],
)
def test_a_source_may_state_a_kind_and_the_config_comes_before_it(head, labels, shape, kind):
    said = kinds_of(head, SimpleNamespace(num_labels=labels))
    outputs = {"logits": 0.1 * normal(*shape)}
    assert kinds(judge(outputs, outputs, said=said)[0]) == kind
    assert kinds(judge(outputs, outputs, said=said, kinds={"logits": "unknown"})[0]) == "unknown"


def test_a_sample_of_another_size_flatters_no_output():
    samples = [*(100 * normal(8, 8)[0] + normal(8, 8, seed=1)), 100 * normal(16, 16)[0]]
    noisy = [*(samples[:-1] + 0.3 * normal(8, 8, seed=2)), samples[-1]]
    assert "against its variation" in judge(samples, noisy, inputs=(spec(1, 5),))[1]["outputs"]


def _odd_samples(random, count):
    """Gives an output of any type, size and spread, whose shape may vary in any way."""
    shape = random.choice([0, 1, 1, 2, 4, 5, 6, 17, 20, 130], random.integers(4))
    shape = (2100,) if random.random() < 0.05 else shape[: 2 + (np.prod(shape) < 20000)]
    shaping = random.choice(["fixed", "fixed", "length", "probe", "rank"])
    form = random.choice([
        lambda x: x, lambda x: 6 * x - 9, sigmoid, lambda x: sigmoid(3 * x - 5), np.zeros_like,
        lambda x: np.sort(np.abs(x), axis=None)[::-1].reshape(x.shape), np.abs,
        lambda x: softmax(5 * x) if x.size and x.ndim else x, lambda x: x > 0,
        lambda x: np.cumsum(x).reshape(x.shape) / 9, lambda x: (3 * x).astype(np.int64),
        lambda x: (40 * x + 128).clip(0, 255).astype(np.uint8), lambda x: (x > 0).astype(str),
        lambda x: (300 * x).astype(np.float16), lambda x: np.where(x > 1, np.nan, x),
        lambda x: np.where(x > 1, -np.inf, x), lambda x: np.where(x > 1, np.float32(-3e38), x),
    ])  # fmt: skip
    axis = random.integers(max(len(shape), 1))
    for number in range(count):
        sizes = list(shape)
        if sizes and (shaping == "length" or (shaping == "probe" and number == count - 1)):
            sizes[axis] = random.integers(9)
        sizes += [3] * (shaping == "rank" and number % 2)
        yield np.asarray(form(np.asarray(random.standard_normal(sizes, np.float32))))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in range(2, 12))]
)
def test_no_output_breaks_the_judging_and_each_passes_against_itself(seed, monkeypatch):
    monkeypatch.setattr("gatecast_stages.metrics.judges._FIRST_SAMPLES", 7)
    random = np.random.default_rng(seed)
    some_inputs = [layouts.FIRST, (spec(4, "h", "w", 3),), TEXT, (spec(1, 130), layouts.STATE), ()]
    for _ in range(60):
        count, names = random.choice([1, 2, 9]), "abc"[: random.integers(1, 4)]
        one, other = ({n: list(_odd_samples(random, count)) for n in names} for _ in range(2))
        stated = {"a": random.choice(BUILT_IN).name} if random.random() < 0.3 else {}
        settings = {
            "inputs": some_inputs[random.integers(len(some_inputs))],
            "batch": random.choice([None, 1, 1, 4]),
            "lossy": random.random() < 0.8,
            "endings": random.choice(["other", "dense", "sigmoid"], len(names)).tolist(),
            "kinds": stated,
        }
        try:
            assert not judge(one, one, **settings)[1]
        except InputError as error:
            assert stated and "gate.kinds gives" in str(error)
            continue
        backwards = {name: samples[::-1] for name, samples in one.items()}
        for candidate in (other, backwards):
            for output in judge(one, candidate, **settings)[0].outputs.values():
                assert np.isfinite([(loss.value, loss.error) for loss in output.losses]).all()
