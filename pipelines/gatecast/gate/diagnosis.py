"""Says why a model got slower. The profiles pick the op, and the executed graph says what befell
it, so the cause is right for an op that nothing here has heard of."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gatecast.gate import profiles
from gatecast.gate.comparison import Side
from gatecast.gate.profiles import family, short_name
from gatecast.gate.report import Cost, Diagnosis, Pair, Timing
from gatecast_stages.artifact import Description
from gatecast_stages.messages.measurements import Execution

LAYERS_SHOWN = 20
GROWTH = 1.5
"""An op count that has grown by this factor is worth a mention."""
EXPECTED_OF_A_SPEED_UP = 0.5
"""Where a stage has to make the model faster, each op is held against this share of its old time.
So a large op that gained nothing comes before a small one that lost a little."""
EXPLAINED = 2 / 3
"""Further op types are named until they account for this share of the slowdown."""
MOST_NAMED = 3
SAME_SPEED = 1.02
"""Within this ratio, what a profile shows to have got slower is noise."""
SIZEABLE = 1 / 4
"""The share of a replacement's time from which an op type counts as a part of it."""


def slowdown(timing: Timing, before: Side, after: Side) -> tuple[str, Diagnosis]:
    """Explains a slowdown in one sentence, and gives the evidence for it."""
    first = profiles.scaled(before.layers, timing.baseline_ms)
    second = profiles.scaled(after.layers, timing.baseline_ms * timing.ratio)
    excess = partial(_excess, timing)
    op_types = sorted(profiles.by_op_type(first, second), key=excess, reverse=True)
    layers = profiles.by_layer(first, second)
    growth = _growth(before, after, _executed(before), _executed(after))
    findings = (*_findings(_executed(before), _executed(after), growth), *_changed_kind(layers))
    digits = 3 if round(timing.ratio, 2) == round(timing.max_ratio, 2) else 2
    overall = (
        f"the model takes {timing.ratio:.{digits}f} times as long{timing.condition}, "
        f"and may take {timing.max_ratio:.2f}"
    )
    if not second:
        return ": ".join([*findings[:1], overall]), Diagnosis(findings=findings)
    suspect, *others = _suspects(op_types, timing)
    assert suspect.after
    if _converts(suspect):
        what, blamed = _conversions(suspect, _executed(after))
    else:
        against = f", against {suspect.before.ms:.3g} before" if suspect.before else ""
        cost = f"{suspect.after.ms:.3g} ms{against}{_mostly(suspect, layers)}"
        what, blamed = f"{_what_befell(suspect, before, after)} ({cost})", None
    clauses = [what, *map(_adds, others if first else ()), *filter(None, [growth])]
    changed = sorted(layers, key=lambda pair: -abs(excess(pair)))[:LAYERS_SHOWN]
    evidence = Diagnosis(
        op_types=tuple(op_types),
        layers=tuple(sorted(changed, key=excess, reverse=True)),
        findings=findings,
        suspect=blamed or suspect.after.type,
    )
    return f"{', and '.join(clauses)}: {overall}", evidence


def of_graphs(before: Side, after: Side) -> Diagnosis:
    """Gathers evidence from the two graphs alone, for a model that could not be profiled."""
    was, now = (Execution(ops=side.model.ops) for side in (before, after))
    return Diagnosis(findings=tuple(_findings(was, now, _growth(before, after, was, now))))


def refusal_warnings(model: Description) -> list[str]:
    """What a user should know before they deploy the model."""
    refused = (f"{who} would refuse {_listed(ops, None)}" for who, ops in model.refusals.items())
    state = "the model keeps state between calls. Call reset_all_variables() before each sequence"
    return [*refused, *([state] if model.stateful else [])]


def _growth(before: Side, after: Side, was: Execution, now: Execution) -> str:
    old, inner = sum(was.ops.values()) + before.model.inner_ops, after.model.inner_ops
    if not was.ops or (new := sum(now.ops.values()) + inner) < GROWTH * old:
        return ""
    looped = f", {inner} of them in loops or branches" if inner > before.model.inner_ops else ""
    return f"the graph grew from {old} to {new} ops{looped}"


def _executed(side: Side) -> Execution:
    return side.execution or Execution(ops=side.model.ops)


def _excess(timing: Timing, pair: Pair) -> float:
    """A model that got slower is blamed on what added time. Only one that did not is blamed on what
    gained too little."""
    owed = 1 - min(timing.max_ratio, EXPECTED_OF_A_SPEED_UP) if timing.ratio < SAME_SPEED else 0
    return pair.added_ms + owed * (pair.before.ms if pair.before else 0)


def _suspects(op_types: Sequence[Pair], timing: Timing) -> list[Pair]:
    """Picks the op types that explain the slowdown, with the costliest first."""
    present = (pair for pair in _regrouped(op_types) if pair.after)
    first, *rest = sorted(present, key=partial(_excess, timing), reverse=True)
    named, enough = [first], EXPLAINED * timing.baseline_ms * (timing.ratio - 1)
    for pair in rest[: MOST_NAMED - 1] if timing.ratio >= SAME_SPEED else ():
        if sum(one.added_ms for one in named) < enough:
            named.append(pair)
    return named


def _regrouped(op_types: Sequence[Pair]) -> list[Pair]:
    """Joins the conversions to and from integers, and sets the op types that are new against those
    that are gone. An op that only took over another's work has added nothing."""
    converting = [pair for pair in op_types if _converts(pair)]
    rest = [pair for pair in op_types if pair not in converting]
    new = [pair for pair in rest if not pair.before]
    gone = [pair for pair in rest if not pair.after]
    least = SIZEABLE * max((pair.added_ms for pair in new), default=0)
    replacing = [pair for pair in (*new, *gone) if abs(pair.added_ms) >= least]
    if not (new and any(pair.before for pair in replacing)):
        replacing = []
    joined = (
        Pair(before=_joined([p.before for p in group]), after=_joined([p.after for p in group]))
        for group in (converting, replacing)
        if group
    )
    return [*joined, *(pair for pair in rest if pair not in replacing)]


def _joined(sides: Sequence[Cost | None]) -> Cost | None:
    if not (costs := sorted(filter(None, sides), key=lambda cost: -cost.ms)):
        return None
    name = " and ".join(cost.name for cost in costs[:MOST_NAMED])
    totals = {"count": sum(cost.count for cost in costs), "ms": sum(cost.ms for cost in costs)}
    others = " and other" * (len(costs) > MOST_NAMED)
    return costs[0].model_copy(update={"name": name + others, **totals})


def _converts(pair: Pair) -> bool:
    return any(
        family(cost.type) in profiles.CONVERSIONS for cost in (pair.before, pair.after) if cost
    )


def _adds(pair: Pair) -> str:
    assert pair.after
    return f"{_ops(pair.after.count, pair.after.name, 'add')} {pair.added_ms:.3g} ms"


def _conversions(conversions: Pair, executed: Execution) -> tuple[str, str | None]:
    """Words the cost of the conversions. It also gives the float op that most of them serve."""
    text = _adds(conversions)
    if not executed.islands:
        return text, None
    type, count = Counter(executed.islands).most_common(1)[0]
    return f"{text}, around {_ops(count, type)} in float between quantized regions", type


def _what_befell(suspect: Pair, before: Side, after: Side) -> str:
    old, new, was, now = suspect.before, suspect.after, _executed(before), _executed(after)
    assert new
    if (outside := now.outside.get(new.type, 0)) > was.outside.get(new.type, 0):
        split = f" and {_verb(outside, 'split')} the graph into {now.partitions} parts"
        how = {0: ", which takes no part of the graph", 1: ""}.get(now.partitions, split)
        return f"{_ops(outside, new.type, 'run')} outside {now.delegate}{how}"
    if floating := now.islands.get(new.type):
        return f"{_ops(floating, new.type, 'run')} in float between quantized regions"
    if not before.layers:
        return f"{_ops(new.count, new.name, 'take')} the most time"
    if not old:
        return f"{_ops(new.count, new.name)} {'is' if new.count == 1 else 'are'} new"
    if _kind(new) != _kind(old):
        return f"{_ops(new.count, new.name, 'run')} in place of {old.count} {old.name}"
    if new.count >= GROWTH * old.count or (new.count > old.count and new.type == old.type):
        return f"{_ops(new.count, new.name, 'run')} in place of {old.count}"
    if new.type != old.type:
        return f"{_ops(new.count, new.name, 'replace')} {old.name}"
    fate = "got slower" if new.ms >= SAME_SPEED * old.ms else "gained too little"
    return f"{_ops(new.count, new.name)} {fate}"


def _kind(cost: Cost) -> str:
    return family(cost.type, cost.grouped)


def _mostly(suspect: Pair, layers: Sequence[Pair]) -> str:
    assert suspect.after
    own = [pair for pair in layers if pair.after and _kind(pair.after) == _kind(suspect.after)]
    worst = max(own, key=lambda pair: pair.added_ms)
    alone = suspect.added_ms > 0 and worst.added_ms > 0.6 * suspect.added_ms
    return (
        f', most of the rise in "{short_name(worst.after.name)}"' if worst.after and alone else ""
    )


def _findings(before: Execution, after: Execution, growth: str) -> Iterator[str]:
    if after.outside and (after.outside, after.partitions) != (before.outside, before.partitions):
        was = f", against {before.partitions} before" if before.delegate else ""
        yield (
            f"outside {after.delegate}: {_listed(after.outside)}. "
            f"Its partitions: {after.partitions}{was}"
        )
    if flex := {name: count for name, count in after.ops.items() if name.startswith("Flex")}:
        yield f"for the Flex delegate: {_listed(flex)}"
    if Counter(after.islands) - Counter(before.islands):
        yield f"in float between quantized regions: {_listed(after.islands)}"
    if after.unfused_pairs > before.unfused_pairs:
        yield f"dequantize and quantize pairs that stay unfused: {after.unfused_pairs}"
    if not before.ops:
        return
    had = Counter[str]()
    for name, count in before.ops.items():
        had[family(name)] += count
    gained = {name: count - had[family(name)] for name, count in after.ops.items()}
    gained = {name: count for name, count in gained.items() if count > 0}
    if growth:
        yield f"{growth}, by {_listed(gained)}" if gained else growth
    if added := sum(count for name, count in gained.items() if family(name) == "transpose"):
        yield f"transposes went from {had['transpose']} to {had['transpose'] + added}"


def _changed_kind(layers: Sequence[Pair]) -> Iterator[str]:
    """Leaves out pairs of two families, since a fused op has the name of one of its parts."""
    changes = Counter(
        (old.type, new.type)
        for old, new in ((pair.before, pair.after) for pair in layers)
        if old and new and old.type != new.type and family(old.type) == family(new.type)
    )
    if changes:
        told = (f"{count} {old} to {new}" for (old, new), count in changes.most_common(4))
        yield f"ops that changed kind: {', '.join(told)}"


def _ops(count: int, name: str, verb: str = "") -> str:
    return f"{count} {name} op{'s' * (count != 1)} {verb and _verb(count, verb)}".rstrip()


def _verb(count: int, verb: str) -> str:
    return verb + "s" * (count == 1)


def _listed(counts: Mapping[str, int], most: int | None = 5) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common(most))
