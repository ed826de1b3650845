"""Says why a model got slower, from what the two runtimes really execute."""

from collections import Counter

from gatecast.gate.report import Timing
from gatecast_stages.measurements import Execution


def slowdown(timing: Timing, before: Execution, after: Execution) -> str:
    size = "".join(f" at {name} {value}" for name, value in timing.dims.items())
    finding = (
        f"it takes {timing.ratio:.2f} times as long{size}, and may take {timing.max_ratio:.2f}"
    )
    reason = _left_the_delegate(before, after) or _added_ops(before, after)
    return f"{reason}: {finding}" if reason else finding


def _left_the_delegate(before: Execution, after: Execution) -> str | None:
    if not (outside := Counter(after.outside) - Counter(before.outside)):
        return None
    parts = f" and split the graph into {after.partitions} parts" if after.partitions > 1 else ""
    return f"{_listed(outside)} ops run outside {after.delegate}{parts}"


def _added_ops(before: Execution, after: Execution) -> str | None:
    comparable = before.delegate == after.delegate and before.ops
    added = Counter(after.ops) - Counter(before.ops)
    return f"{_listed(added)} ops are new" if added and comparable else None


def _listed(counts: Counter[str]) -> str:
    return " and ".join(f"{count} {name}" for name, count in counts.most_common(2))
