"""Finds the smallest run of an ONNX model's ops on which a conversion still fails."""

import tempfile
import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gatecast.engine.chain import ChainRunner
from gatecast.engine.outcome import Outcome
from gatecast.engine.source import load_source
from gatecast.planning.load import load
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import GatecastError, InputError

_PARTS = "gatecast_stages.onnx.parts"
_SECONDS = 60
"""After this long, the smallest part so far is taken."""


@dataclass(frozen=True)
class Part:
    ops: list[str]
    outcome: Outcome


def smallest_part(workspace: Workspace, target: str, outcomes: list[Outcome]) -> Part | None:
    """Drops ops from the end and then from the start, by halving, while the failure stays.

    It gives None for a failure of another kind, and for one that needs the whole model.
    """
    failed = outcomes[-1]
    route = [o for o in outcomes if o.step.stage.converts and o.step.stage.takes == "onnx"]
    wrong = failed.error or _symptoms(failed) & {"outputs", "runs"}
    if not (route and wrong and failed.step.stage.converts and failed.step.gate.reproducer == "on"):
        return None
    source, deadline = route[-1].before.model, time.monotonic() + _SECONDS
    gate = failed.step.gate.model_copy(update={"latency": "off", "dims": {}})
    steps = tuple(replace(o.step, gate=gate) for o in outcomes[outcomes.index(route[-1]) :])
    count, found = sum(source.ops.values()), list[Part]()

    def fails(start: int, stop: int) -> bool:
        if time.monotonic() > deadline:
            return False
        with suppress(GatecastError), tempfile.TemporaryDirectory() as folder:
            path, worker = str(Path(folder, "part.onnx")), workspace.toolchain("runtimes")
            with workspace.workers[worker].child([_PARTS], failed.log) as child:
                cut = {
                    "source": str(source.path),
                    "destination": path,
                    "start": start,
                    "stop": stop,
                }
                ops = child.call(f"{_PARTS}:write_part", gate.time_limit, **cut)
            part = load_source(load(path, targets=["onnx"]), workspace)
            with ChainRunner(part, workspace) as runner:
                last = runner.attempt(f"{target}-part", steps)[-1]
            if last.step.id == failed.step.id and _symptoms(last) & _symptoms(failed):
                found.append(Part(ops, last))
                return True
        return False

    stop = 1 + bisect_left(range(1, count), True, key=lambda stop: fails(0, stop))
    bisect_left(range(1, stop), True, key=lambda start: not fails(start, stop))
    return min(found, key=lambda part: len(part.ops), default=None)


def _symptoms(outcome: Outcome) -> set[str]:
    if outcome.error:
        return set() if isinstance(outcome.error, InputError) else {type(outcome.error).__name__}
    return set(outcome.report.failures) if outcome.report else set()
