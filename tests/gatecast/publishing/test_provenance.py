import pytest

from gatecast.publishing.provenance import Origin, Provenance, costliest, first_difference


def chain(runtime="1.0", without=None, **changes):
    stages = tuple(
        Origin(**{"id": id, "output": id, "data": id} | changes.get(id, {}), toolchain="runtimes")
        for id in ("load", "optimize", "calibrate", "quantize")
        if id != without
    )
    return Provenance(stages=stages, tools={"runtimes": {"onnxruntime": runtime}})


NEW = {"output": "new"}


@pytest.mark.parametrize(
    ("new", "stage", "change"),
    [
        (chain(load=NEW, quantize=NEW), "load", "the weights changed"),
        (chain(load=NEW | {"graph": "other"}), "load", "the model's graph changed"),
        (chain(calibrate=NEW | {"data": "d"}, quantize=NEW), "calibrate", "the data changed"),
        (chain(quantize=NEW | {"options": {"mode": 1}}), "quantize", "the config changed mode"),
        (chain(quantize=NEW | {"repairs": ("a",)}), "quantize", "its repairs are now a"),
        (chain("1.1", optimize=NEW), "optimize", "a tool changed: onnxruntime 1.0 to 1.1"),
        (chain(optimize=NEW | {"id": "mine"}), "mine", "the stage is new"),
        (
            chain(without="optimize", calibrate=NEW),
            "calibrate",
            "the config no longer has optimize",
        ),
        (
            chain(optimize={"options": {"a": 1}}, quantize=NEW | {"data": "d"}),
            "quantize",
            "the data changed",
        ),
    ],
)
def test_the_first_stage_whose_output_differs_is_named_with_the_change(new, stage, change):
    assert first_difference(chain(), new) == (stage, change)


def test_a_stage_that_recorded_no_data_before_is_not_said_to_have_other_data():
    change = first_difference(chain(quantize={"data": None}), chain(quantize=NEW))[1]
    assert change == "no input of it is known to have changed"


def test_the_costliest_stage_is_judged_by_its_own_earlier_ratio():
    old = chain(optimize={"ratio": 1.0}, quantize={"ratio": 0.4})
    assert costliest(old, chain(optimize={"ratio": 1.2}, quantize={"ratio": 0.8})).id == "quantize"
    assert costliest(old, old) is None
