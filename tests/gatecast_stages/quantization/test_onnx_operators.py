"""ONNX's own operator tests, through every mode of quantization."""

import numpy as np
import pytest

from gatecast_stages.errors import InputError
from tests.support.models import infer
from tests.support.operator_cases import operator_cases
from tests.support.stages import described, loaded, quantized, staged

MODES = (
    {"mode": "static"},
    {"mode": "static", "activations": "int16"},
    {"mode": "dynamic"},
    {"mode": "weight-only"},
    {"mode": "weight-only", "weights": "int4"},
    {"mode": "float16"},
    {"mode": "float16", "activations": "float16"},
)


def failures_of(case, folder):
    """Calibration refuses samples with NaN or infinity, so those are made finite."""
    x = np.asarray(np.nan_to_num(case.input, posinf=1, neginf=-1))
    np.save(folder / "x.npy", x[None])
    source = case.save(folder / "case.onnx")
    step = "load"
    try:
        path, _ = loaded(source)
        step = "optimize"
        path, _ = staged(path, step)
        assert case.matches(infer(path, case.input)), "the outputs changed"
    except Exception as error:
        yield f"{case.name}, {step}: {error!r}"
        return
    types = [(y.dtype, y.ndim) for y in case.outputs]
    for options in MODES:
        try:
            found = infer(quantized(path, folder / "x.npy", **options), x)
            assert [(y.dtype, y.ndim) for y in found] == types
        except Exception as error:
            if isinstance(error, InputError) and _is_refused_truly(case, path, error):
                continue
            yield f"{case.name}, {options}: {error!r}"


def _is_refused_truly(case, path, error):
    """It is quantized already, has no values to calibrate on, or has opset 8's batched Scan. Or it
    needs opset 28, in which ONNX Runtime loads no int8 model."""
    if case.op in ("Mod", "SpaceToDepth") and "needs this model in opset 27" in str(error):
        return True
    old_scan = case.op == "Scan" and case.model.opset_import[0].version == 8
    return described(path).quantized or not case.input.size or old_scan


@pytest.mark.long
def test_no_case_breaks_or_gives_a_model_that_does_not_run(tmp_path):
    cases = list(operator_cases())
    assert len(cases) > 500
    failures = [failure for case in cases for failure in failures_of(case, tmp_path)]
    assert not failures, "\n".join(failures)
