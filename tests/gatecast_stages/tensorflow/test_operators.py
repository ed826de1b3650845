"""ONNX's own operator tests, on the way to LiteRT and through each mode of quantization there."""

import multiprocessing
from collections import Counter
from functools import partial

import numpy as np
import pytest

from gatecast_stages.errors import InputError
from tests.gatecast_stages.tensorflow.many_conversions import convert_all
from tests.support.manual import ROOT
from tests.support.models import infer
from tests.support.operator_cases import operator_cases
from tests.support.stages import described, quantized

pytestmark = pytest.mark.long

MODES = (
    {"mode": "static"},
    {"mode": "static", "activations": "int16"},
    {"mode": "dynamic"},
    {"mode": "weight-only"},
    {"mode": "weight-only", "weights": "int4"},
    {"mode": "float16"},
)


def isolated(function, *arguments):
    """Gives a function's result, or "crashed" if a runtime ends the process."""
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    child.join()
    return results.recv() if results.poll() else "crashed"


def verdict_of(case, folder):
    if (folder / "error.txt").exists():
        return "refused"
    return "right" if case.matches(infer(folder / "model.tflite", case.input)) else "wrong"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Each case, with its folder and its verdict."""
    root, cases = tmp_path_factory.mktemp("operators"), list(operator_cases())
    for case in cases:
        (root / case.name).mkdir()
        case.save(root / case.name / "source.onnx")
    convert_all([root / case.name for case in cases])
    return [(c, root / c.name, isolated(verdict_of, c, root / c.name)) for c in cases]


def test_nearly_all_cases_reach_litert(converted):
    verdicts = Counter(verdict for *_, verdict in converted)
    assert verdicts["right"] >= 0.95 * len(converted) > 500, verdicts


def test_the_gate_stops_each_case_that_converts_wrongly(converted, project):
    for case, folder, verdict in converted:
        if verdict in ("wrong", "crashed"):
            config = f"model: {folder / 'source.onnx'}\ntargets: [litert]\ngate: {{latency: off}}"
            (build,) = project.run(config).builds
            assert build.status != "passed", case.name


def manual_of(converted):
    right = [case for case, _, verdict in converted if verdict == "right"]
    passed, every = Counter(c.op for c in right), Counter(c.op for c, *_ in converted if c.op)
    whole = sum(passed[op] == n for op, n in every.items())
    rows = (f"| {op} | {passed[op]} of {n} |" for op, n in sorted(every.items()) if passed[op] < n)
    return "\n".join([
        f"{len(right):,} of {len(converted):,} cases pass, and {whole} ops pass all of theirs. "
        "These do not:",
        "", "| op | cases that pass |", "|---|---|", *rows,
    ])  # fmt: skip


def test_the_manual_lists_the_ops_that_fail(converted):
    text = manual_of(converted)
    assert text in (ROOT / "docs" / "operators.md").read_text(), f"It should say:\n{text}"


def quantization_failures(case, folder):
    """Calibration refuses samples with NaN or infinity, so those are made finite."""
    x, path = np.asarray(np.nan_to_num(case.input, posinf=1, neginf=-1)), folder / "model.tflite"
    np.save(folder / "x.npy", x[None])
    failures = []
    for options in MODES:
        try:
            found = infer(quantized(path, folder / "x.npy", **options), x)
            assert [(y.dtype, y.ndim) for y in found] == [(y.dtype, y.ndim) for y in case.outputs]
        except Exception as error:
            # A model may be quantized already, or have no values to calibrate on.
            if not (isinstance(error, InputError) and (described(path).quantized or not x.size)):
                failures.append(f"{options}: {error!r:.200}")
    return failures


def test_no_quantization_breaks_or_gives_a_model_that_does_not_run(converted):
    quantization_failures(*converted[0][:2])  # The children then start with the imports made.
    failures = partial(isolated, quantization_failures)
    found = {c.name: failures(c, folder) for c, folder, verdict in converted if verdict == "right"}
    assert {name: failed for name, failed in found.items() if failed} == {}
