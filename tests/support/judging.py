"""Judges arrays as the gate would judge a model that gives them."""

from itertools import repeat

import numpy as np

from gatecast.config.gate_settings import GateSettings
from gatecast.gate.budget import Budget
from gatecast.gate.outputs import judge_outputs, output_warnings
from gatecast_stages.artifact import Description, Signature, TensorSpec
from gatecast_stages.messages.examples import Legend
from gatecast_stages.messages.feed import Feed
from gatecast_stages.metrics.examples import Picker
from gatecast_stages.metrics.fidelity import Comparer
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.metrics.recordings import Record
from gatecast_stages.samples.stream import Entry

PICTURE = (TensorSpec(name="x", dtype="float32", shape=(1, 3, 64, 64)),)


def judge(
    expected,
    found,
    labels=None,
    verify=None,
    inputs=PICTURE,
    lossy=True,
    endings=(),
    batch=1,
    said=(),
    state=(),
    **gate,
):
    """Gives the fidelity, the failures and the warnings.

    Each side maps an output's name to its samples, or is the samples of the one output "y".
    A sample has no batch. Copies of it fill one of the size `batch`, if that is given.
    """
    sides, specs = _sides(expected, found, batch)
    model = Description(signature=Signature(inputs=inputs, outputs=specs), endings=endings)
    settings = GateSettings(**gate)
    budget = Budget(settings=settings, latency="off", max_ratio=1, lossy=lossy, verify=verify)
    feed = Feed(inputs=inputs, path="samples", kinds=dict(said), state=dict(state))
    standard = Standard(model, feed, settings, all_kinds(), lossy)
    comparer = Comparer(standard, verify)
    comparer.add(*(_records(side, labels) for side in sides))
    fidelity = comparer.result()
    return fidelity, judge_outputs(fidelity, budget), output_warnings(fidelity, budget)


def examples(expected, found, inputs=PICTURE, said=(), **legend):
    """Gives what a report would show of the same sides, for inputs that are all grey."""
    sides, specs = _sides(expected, found, 1)
    model = Description(signature=Signature(inputs=inputs, outputs=specs))
    feed = Feed(inputs=inputs, path="samples", kinds=dict(said))
    entry = Entry(lambda: [np.full(spec.shape, 0.5, spec.dtype) for spec in inputs])
    standard = Standard(model, feed, GateSettings(), all_kinds())
    picker = Picker(standard, repeat(entry), Legend(**legend))
    picker.add(*(_records(side, None) for side in sides))
    return picker.result()


def _sides(expected, found, batch):
    sides = [side if isinstance(side, dict) else {"y": side} for side in (expected, found)]
    sides = [{name: _batched(each, batch) for name, each in side.items()} for side in sides]
    specs = [_spec(name, samples) for name, samples in sides[0].items()]
    return sides, specs


def _batched(samples, batch):
    return [np.stack([sample] * batch) if batch else np.asarray(sample) for sample in samples]


def _records(side, labels):
    for number, arrays in enumerate(zip(*side.values(), strict=True)):
        label = None if labels is None else labels[number]
        yield Record(list(arrays), label, number)


def _spec(name, samples):
    sizes = zip(*(np.shape(sample) for sample in samples), strict=False)
    shape = [size[0] if len(set(size)) == 1 else f"free{n}" for n, size in enumerate(sizes)]
    return TensorSpec(name=name, dtype=np.asarray(samples[0]).dtype.name, shape=shape)
