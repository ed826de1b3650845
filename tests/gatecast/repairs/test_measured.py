from types import SimpleNamespace

import pytest

from gatecast.gate.report import Cost, Diagnosis, Pair
from gatecast.repairs.measured import _slower_types
from gatecast.repairs.repair import Evidence

TIMES = {"FULLY_CONNECTED": (12, 22), "SOFTMAX": (0.4, 1), "ADD": (1, 0.5)}


@pytest.mark.parametrize(
    ("outside", "expected"),
    [
        ([], ["FULLY_CONNECTED", "BATCH_MATMUL"]),
        (["BATCH_MATMUL", "SOFTMAX", "ADD"], ["BATCH_MATMUL", "SOFTMAX"]),
    ],
)
def test_a_type_outside_the_delegate_takes_the_blame_from_its_family(outside, expected):
    pairs = tuple(
        Pair(before=Cost(name=type, type=type, ms=old), after=Cost(name=type, type=type, ms=new))
        for type, (old, new) in TIMES.items()
    )
    report = SimpleNamespace(
        diagnosis=Diagnosis(op_types=pairs),
        failures=["latency"],
        execution=SimpleNamespace(outside=dict.fromkeys(outside, 1)),
    )
    model = SimpleNamespace(ops=[*TIMES, "BATCH_MATMUL"])
    assert _slower_types(Evidence(model, report)) == expected
