"""Measures candidates against the float model, on samples that the gate never sees."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from gatecast_stages.artifact import Signature
from gatecast_stages.graph import Editor, Probe
from gatecast_stages.inference.encoding import decode, encode
from gatecast_stages.inference.parallel import map_with_runners
from gatecast_stages.inference.player import Player
from gatecast_stages.inference.text_padding import without_padding
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics import judges
from gatecast_stages.metrics.closeness import Tally
from gatecast_stages.metrics.judges import Judging, Standard
from gatecast_stages.quantization.recovery.survey import Studied
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import FRAMES_PER_SAMPLE, Entry, Samples

MAX_BYTES = 1 << 29
"""Of samples and float outputs held in memory."""
_ROOM = 2
"""The search aims for half the noise that the gate allows, since the gate has other samples."""
_ROUGH, _THOROUGH = (16, 0.2), (48, 1.0)
"""The fewest samples, and the seconds for which the float model could run on more."""
_HOPELESS = 8


class Judge:
    def __init__(
        self,
        runner: type[Runner],
        model: Path,
        standard: Standard,
        entries: Sequence[Entry],
    ) -> None:
        self._runner, self._ends, self._standard = runner, standard.model.signature, standard
        self._model, self._entries = model, entries
        self._samples: list[list[Array]] = []
        self._expected: list[list[Array]] = []
        self._held = 0

    def observe(
        self,
        editor: Editor,
        path: Path,
        probes: Sequence[Probe],
        part: slice,
        study: Callable[[int, list[Array]], Studied],
    ) -> Iterator[Studied]:
        """Run and study these samples, and keep their float outputs to judge candidates by."""
        numbers = range(len(self._entries))[part]
        if not numbers or self._held > MAX_BYTES:
            return
        wanted = [Probe(name, "values") for name in editor.graph.outputs]
        places = {probe: n for n, probe in enumerate(dict.fromkeys((*probes, *wanted)))}
        probed = editor.probed(list(places), self._runner, path)

        def one(runner: Runner, number: int) -> tuple[list[Array], list[Array], Studied]:
            sample = self._entries[number].load()
            arrays = runner.run(encode(sample, self._ends.inputs))
            outputs = decode([arrays[places[probe]] for probe in wanted], self._ends.outputs)
            return (
                sample,
                without_padding(outputs, sample, self._ends),
                study(number, arrays[: len(probes)]),
            )

        for sample, outputs, studied in map_with_runners(one, probed, numbers):
            self._samples.append(sample)
            self._expected.append(outputs)
            self._held += sum(array.nbytes for array in (*sample, *outputs))
            yield studied
            if self._held > MAX_BYTES:
                return

    def is_exact(self, model: Path) -> bool:
        tallies = [Tally() for _ in self._ends.outputs]
        player = Player(self._open(model), self._ends, Feed(inputs=self._ends.inputs))
        found = player.call(self._entries[0]).outputs
        for tally, one, other in zip(tallies, self._expected[0], found, strict=True):
            tally.add(one, other)
        return all(tally.result().sqnr_db > 60 for tally in tallies)

    def count(self, roughly: bool) -> int:
        """Gives the number of samples, or of frames, that a loss is taken from."""
        least, seconds = _ROUGH if roughly else _THOROUGH
        least *= FRAMES_PER_SAMPLE if self._standard.feed.streams else 1
        count = max(least, int(seconds / self._call_seconds))
        return count if 3 * count < 2 * len(self._cases) else len(self._cases)

    def loss(self, runner: Runner, ends: Signature, count: int) -> float:
        """Gives 1 at the budget. It stops where a few samples hold more noise than all may."""
        judging, cases = Judging(self._judges), self._cases[:count]
        player, few = Player(runner, ends, self._standard.feed), max(2, len(cases) // _HOPELESS)
        for part in (cases[:few], cases[few:]):
            calls = player.play(entry for entry, _ in part)
            for (_, expected), call in zip(part, calls, strict=True):
                judging.add(expected, call.outputs)
            loss = _ROOM * max(output.noise for output in judging.result())
            if loss > 2 * _HOPELESS:
                break
        return loss

    @cached_property
    def _cases(self) -> list[tuple[Entry, list[Array]]]:
        """What candidates are run on, with the float outputs. A state needs consecutive frames."""
        feed = self._standard.feed
        if not feed.streams:
            entries = (Entry(sample.copy) for sample in self._samples)
            return list(zip(entries, self._expected, strict=True))
        frames = Samples(feed).frames_for_search(len(self._entries))
        return Player(self.float_runner, self._ends, feed).record(frames, MAX_BYTES)

    @cached_property
    def float_runner(self) -> Runner:
        """The float model, opened late so as not to be in memory beside its probed copies."""
        return self._open(self._model)

    @cached_property
    def _call_seconds(self) -> float:
        return min(self.float_runner.time(encode(self._samples[0], self._ends.inputs), 3))

    def _open(self, model: Path) -> Runner:
        return self._runner(model, RuntimeSettings())

    @cached_property
    def _judges(self) -> list[judges.Judge]:
        return self._standard.judges(judges.first_of([expected for _, expected in self._cases]))
