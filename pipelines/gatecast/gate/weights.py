"""Whether a quantized build really holds its weights in fewer bits, judged from its file."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gatecast.gate.report import GateReport
from gatecast_stages.artifact import Description, Weights
from gatecast_stages.errors import InputError

MIN_SHARE = 0.03
"""Below this share of its weight bytes, a build is the float model under another name."""
MOST = 0.5
_COMPUTE_ON_INTEGERS = ("static", "dynamic")
_HALVES = ("float16", "bfloat16")
_NO_FLOAT64 = "No mode quantizes float64. Export the model in float32"


def judge_weights(report: GateReport, model: Description, mode: str | None) -> GateReport:
    """Adds the check of a `quantize` step's model. A format that lists no weights has none."""
    if model.weights is None:
        return report
    weights = [one for one in model.weights if one.role != "other"]
    if not weights and mode == "static" and model.quantized:
        return report
    # Masks, anchors and positions count only in a model that has no other weights.
    weights = weights or list(model.weights)
    share = _share(weights, mode)
    if share is None:
        cause = "nothing was quantized. Choose a float target" if mode == "static" else None
    else:
        # An embedding table may dwarf the layers, where all the time goes.
        layers = _share([one for one in weights if one.role == "layer"], mode) or 0
        faster = mode in _COMPUTE_ON_INTEGERS and layers >= MOST
        cause = None if share >= MIN_SHARE or faster else _cause(weights, share, mode)
    failures = ({"weights": cause} if cause else {}) | report.failures
    return report.model_copy(update={"quantized_share": share, "failures": failures})


def check_worth_calibrating(model: Description) -> None:
    """Stops before calibration where no weight could be quantized after it."""
    if {one.dtype for one in model.weights or () if one.role != "other"} == {"float64"}:
        raise InputError(f"the model's weights are float64. {_NO_FLOAT64}")


def differ_in_precision(baseline: Description, candidate: Description, converted: bool) -> bool:
    """Whether two files may differ by rounding. A converter expands float16 weights exactly."""
    before, after = (_half_share(model.weights or ()) for model in (baseline, candidate))
    halved = after > before or (after < before and not converted)
    return baseline.quantized or candidate.quantized or halved


def is_below_eight_bits(model: Description) -> bool:
    """Whether some weights are so coarse that their harm depends on the data."""
    return any(one.dtype.endswith(("int2", "int4")) for one in model.weights or ())


def _half_share(weights: Sequence[Weights]) -> float:
    return round(_bytes(one for one in weights if one.dtype in _HALVES) / (_bytes(weights) or 1), 2)


def _is_narrow(weights: Weights, mode: str | None) -> bool:
    """Whether the type suits the mode. A plugin that names no mode may choose any narrow type."""
    if weights.dtype in _HALVES:
        return mode not in (*_COMPUTE_ON_INTEGERS, "weight-only")
    return weights.dtype not in ("float32", "float64")


def _bytes(weights: Iterable[Weights]) -> int:
    """What these weights take in float, however they are stored."""
    return sum(one.values * (8 if one.dtype == "float64" else 4) for one in weights)


def _share(weights: Sequence[Weights], mode: str | None) -> float | None:
    narrow = (one for one in weights if _is_narrow(one, mode))
    return _bytes(narrow) / _bytes(weights) if weights else None


def _cause(weights: Sequence[Weights], share: float, mode: str | None) -> str:
    holders = Counter[str]()
    for one in weights:
        if not _is_narrow(one, mode):
            place = " inside a branch, a loop or a function" if one.nested else ""
            holders[f"{one.dtype} in {one.op} ops{place}"] += _bytes([one])
    held = (f"{size / _bytes(weights):.0%} are {who}" for who, size in holders.most_common(3))
    remedy = "Choose another mode or a float target. If you set `exclude`, exclude less"
    if holders.most_common(1)[0][0].startswith("float64"):
        remedy = _NO_FLOAT64
    return (
        f"next to nothing was quantized: {share:.1%} of the weight bytes changed type, and "
        f"{', '.join(held)}. {remedy}"
    )
