"""Runs a model over samples, and feeds it its own state where they are consecutive frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gatecast_stages.artifact import Signature
from gatecast_stages.inference.encoding import decode, encode
from gatecast_stages.inference.parallel import map_with_runners
from gatecast_stages.inference.text_padding import without_padding
from gatecast_stages.messages.feed import Feed
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry


class Call(NamedTuple):
    """One call of a model, in the source's terms."""

    entry: Entry
    sample: list[Array]
    """As the data has it."""
    inputs: list[Array]
    """With the model's own state."""
    outputs: list[Array]
    """As they are judged: without a text's padding, and without the values of a state."""


class Player:
    def __init__(self, runner: Runner, signature: Signature, feed: Feed) -> None:
        self._runner, self._signature, self._feed = runner, signature, feed
        self._last: Sequence[Array] = ()

    def play(self, entries: Iterable[Entry]) -> Iterator[Call]:
        """Makes the calls in order, and on every core where none depends on the one before."""
        if self._feed.streams:
            return map(self.call, entries)
        return map_with_runners(self._call, self._runner, entries)

    def record(self, entries: Iterable[Entry], max_bytes: int) -> list[tuple[Entry, list[Array]]]:
        """Gives each entry, held in memory, with its outputs. It stops once past these bytes."""
        cases, held = [], 0
        for call in self.play(entries):
            cases.append((replace(call.entry, load=call.sample.copy), call.outputs))
            if (held := held + sum(a.nbytes for a in (*call.sample, *call.outputs))) > max_bytes:
                break
        return cases

    def call(self, entry: Entry) -> Call:
        if self._feed.state_inside and not entry.follows:
            self._runner = self._runner.restarted()
        return self._call(self._runner, entry)

    def _call(self, runner: Runner, entry: Entry) -> Call:
        signature, feed, sample = self._signature, self._feed, entry.load()
        inputs = list(sample)
        for output, place in feed.state.items() if entry.follows else ():
            inputs[place] = self._last[output]
        run = runner.resume if feed.state_inside else runner.run
        outputs = decode(run(encode(inputs, signature.inputs)), signature.outputs)
        self._last = outputs if feed.state else ()
        judged = without_padding(outputs, inputs, signature)
        if feed.presumed and entry.follows and len(feed.state) < len(outputs):
            # If it is a state, what piles up in it shows in the other outputs. If it is a result,
            # the user's program makes the call that the data holds.
            alone = decode(run(encode(sample, signature.inputs)), signature.outputs)
            for place in feed.state:
                judged[place] = without_padding(alone, sample, signature)[place]
        for place in feed.judged_by_effect(len(outputs)):
            with np.errstate(invalid="ignore"):
                judged[place] = judged[place] * 0  # Its shape and any NaN are left.
        return Call(entry, sample, inputs, judged)
