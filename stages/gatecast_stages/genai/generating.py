"""What a model that generates is asked to do, whichever runtime runs it.

To the gate, such a model is one function, from a run of tokens to the scores of each next token.
A model of speech also takes a clip's features, and gives its own transcript too.
"""

import re
import statistics
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from gatecast_stages.artifact import Signature, TensorSpec, Traits, Workload
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.genai.tokens import STEPPED
from gatecast_stages.genai.usage import MULTILINGUAL
from gatecast_stages.messages.measurements import Generation, Pace, RuntimeSettings
from gatecast_stages.meters import timed
from gatecast_stages.runner import Array, Runner

NEW_TOKENS = 16
"""A timed call reads its context, and then generates so many tokens."""
PROMPTS = (
    "Explain in one sentence why the sky is blue.",
    "Write a Python function that reverses a string.",
    "The three largest cities in Europe are",
)
TRAITS = Traits(classifier=False, kinds={"logits": "tokens", "text": "tokens"})
_CONTEXTS, _SPEECH_CONTEXTS = (32, 256), (4, 128)
_SHOWN_TOKENS = 32
_SAMPLES = 24
"""Each has up to 128 tokens. On 3,000 tokens, a mean divergence is within a few per cent."""
_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")

Reading = Callable[[Sequence[int], bool], Array]
"""Takes more tokens of one sequence. Gives a row of scores for each if asked, else for the last."""


@dataclass(frozen=True)
class Architecture:
    """The few facts about a model that decide what it can be asked."""

    vocabulary: int
    context: int
    ends: frozenset[int]
    """The tokens that end a generation."""
    mels: int | None = None
    """For a model of speech: the bands of its spectrogram."""

    @property
    def signature(self) -> Signature:
        inputs = [TensorSpec(name="input_ids", dtype="int64", shape=(1, "context"))]
        scores = (1, "context", self.vocabulary)
        outputs = [TensorSpec(name="logits", dtype="float32", shape=scores)]
        if self.mels:
            clip = (1, self.mels, 3000)
            inputs.insert(0, TensorSpec(name="audio_features", dtype="float32", shape=clip))
            outputs.append(TensorSpec(name="text", dtype="str", shape=(1,)))
        return Signature(inputs=tuple(inputs), outputs=tuple(outputs))

    def workload(self, leeway: float = 1) -> Workload:
        contexts = _SPEECH_CONTEXTS if self.mels else _CONTEXTS
        return Workload(
            takes="audio" if self.mels else "text",
            sizes=tuple({"context": min(size, self.context // 2)} for size in contexts),
            samples=_SAMPLES,
            metric="wer" if self.mels else "perplexity",
            leeway=leeway,
        )


def tokens_of(*ids: int | Sequence[int] | None) -> frozenset[int]:
    """Joins the values of configs, which give one token, several or none."""
    return frozenset(int(token) for some in ids if some is not None for token in np.ravel(some))


def read_tokenizer(folder: Path) -> Tokenizer:
    """Reads `tokenizer.json`, without the padding and cutting that training may have left in it."""
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # The library raises no narrower class.
        raise InputError(
            f"tokenizer.json cannot be read: {reason_of(error)}. Save the tokenizer again"
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Generating(Runner):
    """Runs, times and samples a model, given a runtime's way to read tokens into a cache."""

    architecture: Architecture
    folder: Path
    """Where its `tokenizer.json` is."""

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self._timed: list[tuple[float, float]] = []

    @abstractmethod
    def begin(self, clip: Array | None, length: int) -> Reading:
        """Starts a sequence that will have at most so many tokens."""

    @abstractmethod
    def prompt(self, text: str) -> list[int]:
        """Gives the tokens of a user's message, in the chat template if the model has one."""

    @cached_property
    def words(self) -> Tokenizer:
        return read_tokenizer(self.folder)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        clip, tokens = _parts(inputs)
        read, first = self.begin(clip, len(tokens)), max(1, len(tokens) - STEPPED)
        rows = [read(tokens[:first], True), *(read([token], True) for token in tokens[first:])]
        scores = np.concatenate(rows)[None]
        if clip is None:
            return [scores]
        return [scores, np.array([self.words.decode(self.transcribe(clip)).strip()])]

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        clip, tokens = _parts(inputs)
        for _ in range(calls):
            generated = self._generate(clip, tokens, 1 + NEW_TOKENS)
            first = timed(partial(next, generated))
            self._timed.append((first, timed(partial(list, generated))))
        return [sum(parts) for parts in self._timed[-calls:]]

    def pace(self) -> Pace | None:
        taken, self._timed = self._timed, []
        if not taken:
            return None
        first, rest = map(statistics.median, zip(*taken, strict=True))
        return Pace(first_token_ms=1000 * first, tokens_per_second=NEW_TOKENS / rest)

    def generations(self, samples: Sequence[Sequence[Array]]) -> list[Generation]:
        if self.architecture.mels:
            texts = (self.words.decode(self.transcribe(clip)) for clip, _ in samples)
            return [Generation(prompt=f"clip {n}", text=text) for n, text in enumerate(texts, 1)]
        starts = (_parts(sample)[1][:_SHOWN_TOKENS] for sample in samples)
        prompts = {self.words.decode(tokens): tokens for tokens in starts}
        return [
            Generation(prompt=text, text=self.words.decode(self._answer(tokens)))
            for text, tokens in (prompts or {text: self.prompt(text) for text in PROMPTS}).items()
        ]

    def transcribe(self, clip: Array) -> list[int]:
        """Gives the tokens of a clip's transcript, after those that set the task."""
        special, most = self.words.token_to_id, self.architecture.context // 2
        read, tokens = self.begin(clip, most), [special("<|startoftranscript|>")]
        scores = read(tokens, False)[0]
        if self.architecture.vocabulary >= MULTILINGUAL:
            added = self.words.get_added_tokens_decoder().items()
            languages = (index for index, token in added if _LANGUAGE.fullmatch(token.content))
            tokens += [max(languages, key=scores.__getitem__), special("<|transcribe|>")]
        tokens.append(special("<|notimestamps|>"))
        for token in tokens[1:-1]:
            read([token], False)
        return tokens + self._until_the_end(_greedy(read, tokens[-1:]), most - len(tokens))

    def _answer(self, tokens: list[int]) -> list[int]:
        tokens = tokens[-self.architecture.context // 2 :]
        count = min(_SHOWN_TOKENS, self.architecture.context - len(tokens))
        return self._until_the_end(self._generate(None, tokens, count), count)

    def _generate(self, clip: Array | None, tokens: list[int], count: int) -> Iterator[int]:
        yield from islice(_greedy(self.begin(clip, len(tokens) + count - 1), tokens), count)

    def _until_the_end(self, tokens: Iterator[int], most: int) -> list[int]:
        ends = self.architecture.ends
        return list(takewhile(lambda token: token not in ends, islice(tokens, most)))


def _greedy(read: Reading, tokens: Sequence[int]) -> Iterator[int]:
    while True:
        tokens = [int(read(tokens, False).argmax())]
        yield tokens[0]


def _parts(inputs: Sequence[Array]) -> tuple[Array | None, list[int]]:
    """Splits a sample into its clip, if it has one, and its tokens."""
    return inputs[0] if inputs[1:] else None, inputs[-1][0].tolist()
