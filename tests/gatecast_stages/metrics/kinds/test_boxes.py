import numpy as np
import pytest

from tests.gatecast_stages.metrics.kinds.layouts import LAST, SAMPLES, normal, postprocessed, spec
from tests.support.judging import judge


def failure(expected, found, **settings):
    return judge(expected, found, inputs=LAST, **settings)[1].get("outputs", "")


@pytest.fixture
def lists():
    """Lists of any length, with a mask for each box."""
    fixed = postprocessed()
    counts = fixed.pop("count").astype(int)
    fixed["masks"] = (normal(10, 12, 12) > 0).astype(np.float32)
    return {key: [a[:n] for a, n in zip(x, counts, strict=True)] for key, x in fixed.items()}


def changed(outputs, key, change):
    return outputs | {key: [change(sample) for sample in outputs[key]]}


@pytest.mark.parametrize("lossy", [False, True])
def test_rows_may_come_in_any_order(lists, lossy):
    backwards = {key: [sample[::-1] for sample in samples] for key, samples in lists.items()}
    assert not failure(lists, backwards, lossy=lossy)


@pytest.mark.parametrize(
    ("key", "change"),
    [("boxes", lambda x: x + 0.003), ("boxes", lambda x: x + 0.01), ("scores", lambda x: x * 0.98)],
)
def test_a_float_conversion_is_held_to_far_more_than_a_quantization(lists, key, change):
    assert not failure(lists, changed(lists, key, change), tolerance=2)
    assert failure(lists, changed(lists, key, change), tolerance=2, lossy=False)


def test_a_float_conversion_may_not_drop_even_weak_boxes(lists):
    shorter = {key: [sample[:-1] for sample in samples] for key, samples in lists.items()}
    assert "of the boxes without an equal" in failure(lists, shorter, lossy=False)


def test_each_boxs_mask_is_judged(lists):
    flipped = changed(lists, "masks", lambda masks: masks[:, ::-1])
    assert "of error in their other values" in failure(lists, flipped)


def test_a_box_that_is_not_a_number_fails(lists):
    def spoil(boxes):
        return np.vstack([boxes[:-1], np.full((1, 4), np.nan, np.float32)])

    assert "NaN" in failure(lists, changed(lists, "boxes", spoil))


def test_a_number_beside_the_list_is_not_taken_for_its_length(lists):
    outputs = lists | {"scene": np.arange(SAMPLES) % 3}
    assert 'output "scene" (labels)' in failure(outputs, changed(outputs, "scene", lambda n: 0 * n))


def test_a_free_axis_does_not_make_a_list_of_a_map():
    heights = 5 + np.sort(normal(30, 30), axis=2)
    fidelity, _, _ = judge(heights, heights, inputs=(spec("batch", 3, 30, 30),))
    assert fidelity.outputs["y"].kind != "boxes"
