"""Reads what LiteRT's two `benchmark_model` tools print.

The interpreter's tool is built from `tflite/tools/benchmark`, and the newer from `litert/tools`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gatecast_stages.errors import InputError, StageError

_NUMBER = r"(\d[\d.]*(?:e[+-]?\d+)?)"
_MICROSECONDS = re.compile(
    rf"Inference timings in us: Init: {_NUMBER}, First inference: {_NUMBER}, "
    rf"Warmup \(avg\): \S+ Inference \(avg\): {_NUMBER}"
)
_MILLISECONDS = re.compile(
    rf"Model initialization: +{_NUMBER} ms.*?Warmup \(first\): +{_NUMBER} ms"
    rf".*?Inference \(avg\): +{_NUMBER} ms",
    re.DOTALL,
)
_RUNS = re.compile(rf"count=\d+ .*?(?:avg={_NUMBER}|curr={_NUMBER}\s*(?:\(all same\)|$))", re.M)
_MEMORY = re.compile(rf"(?:\(MB\): init=\S+ overall=|Overall footprint: +){_NUMBER}")
_ASKS_FOR_DELEGATE = re.compile(
    r"--(use_(gpu|npu|nnapi|hexagon)(=true|=1)?|(external_delegate_path|stable_delegate_\w+)=.+)"
)
_ALL_OR_NOTHING = re.compile(r"--require_full_delegation(=true|=1)?")
_APPLIED = re.compile(r"pplied (\S+) delegate, and the model graph will be (?:complete|partial)ly")
_IDLE = re.compile(r"Though (\S+) delegate is (?:explicitly )?applied")
_REPLACED = re.compile(r"Replacing [1-9]\d* (?:out of \d+ )?node\(s\) with delegate \((\w+)")


@dataclass(frozen=True)
class Benchmark:
    init_seconds: float
    first_seconds: float
    mean_seconds: float
    peak_bytes: int | None


def parse(output: str) -> Benchmark:
    if found := _MICROSECONDS.search(output):
        init, first, mean = (float(figure) / 1e6 for figure in found.groups())
    elif found := _MILLISECONDS.search(output):
        init, first, mean = (float(figure) / 1e3 for figure in found.groups())
        # The summary is rounded to 10 us. The warm-up's line and then the runs' are exact.
        if len(runs := _RUNS.findall(output)) == 2:
            mean = float("".join(runs[1])) / 1e6
    else:
        last = " ".join(output.strip().splitlines()[-3:])
        raise StageError(f"benchmark_model printed no timings. It ended with: {last}")
    memory = _MEMORY.search(output)
    return Benchmark(
        init, first, max(mean, 1e-6), int(float(memory[1]) * 2**20) if memory else None
    )


def ignored_flags(output: str) -> set[str]:
    """Names the flags that the tool does not know. It only warns of them."""
    listed = re.search(r"Unconsumed cmdline flags:(.*)", output)
    return set(re.findall(r"--([\w-]+)", listed[1])) if listed else set()


def check_delegates(output: str, flags: Sequence[str]) -> None:
    """Both tools time the CPU, and succeed, when a delegate is missing or takes no op."""
    applied, idle = set(_APPLIED.findall(output)), set(_IDLE.findall(output))
    asked = [flag for flag in flags if _ASKS_FOR_DELEGATE.fullmatch(flag)]
    remedy = "Change gate.runtime.android.flags"
    if _MILLISECONDS.search(output):
        if any(map(_ALL_OR_NOTHING.fullmatch, flags)):
            return
        applied = {name for name in _REPLACED.findall(output) if "xnnpack" not in name.lower()}
        remedy += ", or add --use_cpu=false and --require_full_delegation=true to them"
    if idle := idle - ({"XNNPACK"} if applied else set()):
        found = f"the {' and '.join(sorted(idle))} delegate took no op of the model"
    elif len(applied - {"XNNPACK"}) < len(asked):
        found = f"benchmark_model did not apply a delegate for {' and '.join(asked)}"
    else:
        return
    raise InputError(f"{found}, so its timings are not that delegate's. {remedy}")
