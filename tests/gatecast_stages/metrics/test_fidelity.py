import numpy as np
import pytest

from gatecast.measuring.run_gate import metric_unchanged
from gatecast_stages.errors import InputError
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.metrics.closeness import Tally
from gatecast_stages.user_code import reads
from tests.gatecast_stages.metrics.kinds.layouts import Scene, spec
from tests.support.judging import judge
from tests.support.models import OnnxBuilder, classifier_project
from tests.support.project import passed, stages


@pytest.fixture
def judged(tmp_path, monkeypatch):
    """From both sides' samples to the fidelity, the failures and the warnings."""
    monkeypatch.chdir(tmp_path)

    return lambda one, other, labels=None, **verify: judge(
        one, other, labels, VerifyOptions(**verify)
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def int8(x):
    step = (x.max() - min(x.min(), 0)) / 255 or 1
    return np.rint(x / step) * step


def tally(expected, found):
    sums = Tally()
    for one, other in zip(expected, found, strict=True):
        sums.add(one[None], other[None])
    return sums.result()


def test_top1_and_top5_count_the_rank_of_the_label(judged):
    expected = np.tile(np.arange(10, dtype=np.float32), (20, 1))
    found = expected.copy()
    found[:4, 9] = 6.5  # Third best.
    found[4:5, 9] = -1
    fidelity, failures, warnings = judged(expected, found, [9] * 20)
    top1, top5 = fidelity.scores["top1"], fidelity.scores["top5"]
    assert (top1.baseline, top1.candidate, top5.candidate) == (1, 0.75, 0.95)
    assert top1.error == pytest.approx(np.sqrt(0.25 * 0.75 / 19))
    assert "top1 fell from 100.0% to 75.0%" in failures["metric"]
    assert not warnings
    assert not judged(expected, found, [9] * 20, metric="top5", max_drop=0.05)[1]


@pytest.mark.parametrize("label", [10, -1])
def test_a_label_that_is_no_class_is_bad_input(judged, label):
    with pytest.raises(InputError, match=f"label {label}, but the model has only 10"):
        judged(normal(1, 10), normal(1, 10), [label])


def test_labels_near_chance_are_noticed_and_decide_nothing(judged):
    logits = 5 * normal(200, 10)
    labels = (logits.argmax(axis=1) + 1) % 10  # Numbered from 1.
    fidelity, failures, warnings = judged(logits, 5 * normal(200, 10, seed=1), labels)
    assert fidelity.chance == 0.1
    assert "with -1 on each label, so they seem off by one" in warnings[0]
    assert "of the confident answers changed" in failures["outputs"]
    assert "guessing gives 10.0%" in judged(logits, logits, np.arange(200) % 10)[2][0]


def test_a_few_right_labels_are_not_taken_for_chance(judged):
    logits = normal(4, 2)
    assert judged(logits, logits, logits.argmax(axis=1))[0].chance is None


def test_agreement_and_cosine_need_no_labels(judged):
    expected = normal(50, 10)
    found = np.concatenate([-expected[:5], expected[5:]])
    assert judged(expected, found, metric="agreement")[0].scores["agreement"].candidate == 0.9
    assert "cosine fell from 1 to 0.8" in judged(expected, found, metric="cosine")[1]["metric"]
    assert not judged(expected, found, metric="agreement", max_drop=0.1)[1]
    assert "needs labels" in judged(expected, expected, metric="top5")[2][0]


def test_agreement_counts_every_position_of_a_sentence_but_its_padding(judged):
    expected = 5 * normal(20, 10, 7)
    expected[:, 8:] = 0
    found = expected.copy()
    found[:, :2] *= -1
    assert judged(expected, found, metric="agreement")[0].scores["agreement"].candidate == 0.75


def test_the_largest_error_can_be_bounded(judged):
    expected = normal(9, 100)
    found = expected.copy()
    found[3, 7] += 0.25
    fidelity, failures, _ = judged(expected, found, max_error=0.1)
    assert failures == {"outputs": 'output "y" differs by up to 0.25, and may by 0.1'}
    assert fidelity.outputs["y"].max_error_risk == 0.1


def test_standard_errors_match_the_spread_over_many_data_sets():
    results = []
    for seed in range(150):
        expected = normal(30, 8, seed=seed)
        results.append(tally(expected, expected + 0.1 * normal(30, 8, seed=1000 + seed)))
    assert np.mean([result.sqnr_db for result in results]) == pytest.approx(20, abs=0.2)
    for value, error in (("sqnr_db", "sqnr_error_db"), ("cosine", "cosine_error")):
        spread = np.std([getattr(result, value) for result in results])
        assert np.mean([getattr(r, error) for r in results]) == pytest.approx(spread, rel=0.2)


def test_agreement_has_wilsons_interval():
    expected = np.tile(np.float32([[5, 0], [0, 5]]), (50, 1))
    found = np.concatenate([expected[:90], expected[90:, ::-1]])
    output = judge(expected, found)[0].outputs["y"]
    assert output.agreement_interval == pytest.approx((0.8256, 0.9448), abs=1e-4)


def test_new_infinities_fail_and_shared_ones_do_not(judged):
    masked = normal(3, 4, 5)
    masked[:, 0] = -np.inf
    assert not judged(masked, masked)[1]
    assert "NaN or infinity" in judged(normal(3, 4, 5), masked)[1]["outputs"]


@pytest.mark.parametrize("mask", [-np.inf, np.finfo("f4").min, -1e9, -1e4, 1e9])
@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("shape", [(32,), (12, 8)])
def test_a_mask_hides_no_error(mask, moves, lossy, shape):
    scores = 3 * normal(60, *shape)
    places = normal(60 if moves else 1, *shape, seed=1) > 0.7

    def failures(noise):
        sides = scores, scores + noise * normal(*scores.shape, seed=2)
        return judge(*(np.where(places, np.float32(mask), x) for x in sides), lossy=lossy)[1]

    assert not failures(0.01 if lossy else 1e-5)
    assert failures(3 if lossy else 0.1)


def test_large_amounts_are_no_masks():
    amounts = 1e4 * normal(8, 50)
    assert tally(amounts, amounts * np.float32(1.0005)).sqnr_db == pytest.approx(66, abs=0.1)


@pytest.fixture
def fresh_process():
    reads.variables_read.clear()


@pytest.mark.usefixtures("fresh_process")
@pytest.mark.parametrize("look", ["getenv('IOU')", "path.exists('strict')", "listdir('.')"])
def test_a_verdict_is_not_reused_once_what_the_metric_looked_at_may_differ(judged, tmp_path, look):
    (tmp_path / "own.py").write_text(f"import os\ndef f(*_):\n    return bool(os.{look})")
    fidelity, _, _ = judged(normal(6, 50), normal(6, 50), metric="own.py:f")
    assert metric_unchanged(fidelity, tmp_path) == ("getenv" not in look)
    (tmp_path / "strict").touch()
    assert not metric_unchanged(fidelity, tmp_path)


@pytest.mark.usefixtures("fresh_process")
def test_a_metric_of_your_own_is_judged_and_its_files_are_watched(judged, tmp_path):
    (tmp_path / "weight.txt").write_text("1")
    (tmp_path / "own.py").write_text(
        "def near(outputs, reference, label):\n"
        "    weight = float(open('weight.txt').read())\n"
        "    return label - weight * abs(outputs['y'] - reference['y']).mean()\n"
    )
    expected = normal(6, 50)
    fidelity, failures, _ = judged(expected, expected + 0.1, [70] * 6, metric="own.py:near")
    assert "own.py:near fell from 70 to 69.9" in failures["metric"]
    assert set(fidelity.reads) == {"own.py", "weight.txt"}
    assert metric_unchanged(fidelity, tmp_path)
    (tmp_path / "weight.txt").write_text("2")
    assert not metric_unchanged(fidelity, tmp_path)


@pytest.mark.parametrize(
    ("body", "message"),
    [("None", "returned None"), ("float('nan')", "returned nan"), ("a['z']", "raised KeyError")],
)
def test_a_broken_metric_is_bad_input(judged, tmp_path, body, message):
    (tmp_path / "own.py").write_text(f"def score(a, b, c): return {body}")
    with pytest.raises(InputError, match=message):
        judged(normal(2, 3), normal(2, 3), metric="own.py:score")


@pytest.mark.parametrize("classes", [1, 80])
@pytest.mark.parametrize("channels_last", [False, True])
def test_scores_zeroed_beside_boxes_are_caught(judged, classes, channels_last):
    boxes = 640 * sigmoid(normal(8, 4, 300))
    scores = sigmoid(2 * normal(8, classes, 300, seed=1) - 4)

    def joined(*parts):
        head = np.concatenate(parts, axis=1)
        return head.swapaxes(1, 2) if channels_last else head

    fidelity, failures, _ = judged(joined(boxes, scores), int8(joined(boxes, scores)))
    assert fidelity.outputs["y"].cosine > 0.999
    assert failures["outputs"].startswith('output "y" (detection) has')
    assert not judged(joined(boxes, scores), joined(int8(boxes), int8(scores)))[1]


ORDINARY = {
    "logits": lambda x, scales: 4 * x,
    "negative logits": lambda x, scales: 2 * x - 9,
    "probabilities": lambda x, scales: softmax(8 * x),
    "unit vectors": lambda x, scales: x / np.linalg.norm(x, axis=1, keepdims=True),
    "sparse features": lambda x, scales: 5 * np.maximum(x - 2 * scales**2, 0),
    "uneven features": lambda x, scales: x * np.exp(1.5 * scales),
    "dead features": lambda x, scales: 3 * x * np.where(scales > 1, 1e-5, 1),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("samples", [1, 4, 50])
def test_rounding_an_ordinary_output_raises_no_alarm(kind, samples):
    for seed in range(10):
        for width in (10, 384):
            output = ORDINARY[kind](normal(samples, width, seed=seed), normal(width, seed=99))
            faint = tally(output, int8(output)).faint
            assert not faint or faint.cosine > 0.9, (seed, width, faint)


def test_int8_on_a_real_detection_head_is_rejected_at_quantize(project):
    net = OnnxBuilder(1, 3, 8, 8)
    boxes = net.op("Mul", net.op("Sigmoid", net.conv(net.input, 3, 4)), np.float32(640))
    scores = net.op("Sigmoid", net.conv(net.input, 3, 6))
    net.save(project.folder / "m.onnx", net.op("Concat", boxes, scores, axis=1), 1, 10, 8, 8)
    project.samples("s.npy", 16, 3, 8, 8)
    (build,) = project.run(
        "model: m.onnx\ndata: {calibration: s.npy}\ntargets: [onnx-int8]\n"
        "gate: {latency: off, repair: false}"
    ).builds
    assert (build.status, build.stopped_at) == ("rejected", "quantize")
    assert "6 channels of up to" in build.message


def test_editing_your_metric_changes_the_verdict(project):
    project.write("own.py", "def score(outputs, reference, label): return 1")
    config = classifier_project(project, "onnx") + (
        "targets: [onnx-float16: {metric: 'own.py:score'}]\ngate: {latency: off}"
    )
    assert stages(passed(project.run(config)))["verify"].fidelity["scores"]["own.py:score"]
    assert stages(passed(project.run()))["verify"].cached
    project.write("own.py", "def score(a, b, label): return float((a['y'] == b['y']).all())")
    assert "rejected at verify: own.py:score fell from 1 to 0" in project.run().builds[0].message


def test_scores_that_agree_by_luck_are_caught_by_their_divergence():
    scores = 4 * np.eye(20, dtype=np.float32)[np.arange(50) % 20]
    found = scores + np.random.default_rng(0).uniform(-1.9, 1.9, scores.shape).astype(np.float32)
    fidelity, failures, _ = judge(scores, found)
    assert fidelity.outputs["y"].agreement == 1
    assert "of divergence" in failures["outputs"]
    assert "of divergence" not in str(judge(scores, found, min_agreement=0.5)[1])


@pytest.mark.parametrize("start", [10, 500])
@pytest.mark.parametrize("rare", [0, 1])
def test_a_score_that_never_gives_its_rare_answer_is_rejected(start, rare):
    logits = normal(1000, 1) - 6
    logits[start : start + 2] = 3
    logits *= 1 if rare else -1
    expected, endings = sigmoid(logits), ("sigmoid",)
    assert not judge(expected, sigmoid(logits + normal(1000, 1, seed=1) / 4), endings=endings)[1]
    deaf = np.full_like(expected, np.median(expected))
    assert "one answer's probability lost" in judge(expected, deaf, endings=endings)[1]["outputs"]


def test_a_state_on_a_detectors_grid_does_not_hide_its_losses():
    scene, inputs = Scene(16, 3), (spec(1, 3, 128, 128), spec(1, 8, 16, 16, name="h"))
    boxes, scores = scene.planes(scene.offsets), scene.planes(scene.scores)
    expected = {"hn": np.zeros((len(boxes), 8, 16, 16), np.float32), "p": scores, "box": boxes}
    blind = expected | {"p": scores / 10}
    fidelity, failures, _ = judge(expected, blind, inputs=inputs, state={0: 1})
    assert [output.kind for output in fidelity.outputs.values()] == ["state", *["detection"] * 2]
    assert "of the detections lost" in failures["outputs"]
