"""Turns text into runs of tokens, and speech into features with the tokens of their transcript."""

from collections.abc import Iterator, Sequence

import numpy as np

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.errors import InputError
from gatecast_stages.genai.generating import Generating
from gatecast_stages.genai.tokens import LONGEST
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.meters import CORES
from gatecast_stages.options import Options
from gatecast_stages.runner import Array
from gatecast_stages.samples import prepared
from gatecast_stages.samples.listing import Row, list_data
from gatecast_stages.samples.waveforms import read_wav
from gatecast_stages.stage import Job

_SHORTEST, _ENOUGH = 32, 16
"""Text is cut into the longest runs of which there are enough for the gate and for calibration."""


def prepare(job: Job[Options]) -> None:
    feed = job.feed
    assert feed and feed.path
    runner = resolve(format_named(job.model.format).runner)
    model, rows = runner(job.model.path, RuntimeSettings(threads=CORES)), list_data(feed.path).rows
    samples = _clips(job, model, rows) if model.architecture.mels else _runs(model, rows)
    if not prepared.write(job.destination.parent, map(prepared.Sample, samples)):
        raise InputError(f"{feed.path} has too little text to foretell a token from")


def _runs(model: Generating, rows: Sequence[Row]) -> Iterator[list[Array]]:
    """Joins all the lines, so that it does not matter where they break."""
    lines = [f"{line}\n" for row in rows for line in row.text]
    encoded = (model.words.encode(line, add_special_tokens=False).ids for line in lines)
    tokens = np.concatenate([np.array(ids, np.int64) for ids in encoded])
    marked = model.words.encode(lines[0])
    start = np.array(marked.ids[:1] if marked.special_tokens_mask[:1] == [1] else [], np.int64)
    length = int(np.clip(len(tokens) // _ENOUGH, _SHORTEST, LONGEST))
    length = min(length, len(tokens), model.architecture.context - len(start))
    for first in range(0, len(tokens) - length + 1, length) if length > 1 else ():
        yield [np.concatenate([start, tokens[first : first + length]])[None]]


def _clips(job: Job[Options], model: Generating, rows: Sequence[Row]) -> Iterator[list[Array]]:
    """Follows the source's own transcript, so that every model is asked about the same tokens."""
    from transformers import WhisperFeatureExtractor  # Text is spared this slow import.

    extractor = WhisperFeatureExtractor(feature_size=model.architecture.mels)
    rate, most = extractor.sampling_rate, extractor.n_samples
    for done, row in enumerate(rows, 1):
        sound = read_wav(row.path, rate).mean(axis=1)
        if len(sound) > most and job.feed and job.feed.labelled:
            raise InputError(
                f"{row.path} lasts {len(sound) / rate:.0f} s, and the model hears {most // rate} "
                "at a time. Cut it into shorter clips, each with its own transcript"
            )
        for first in range(0, len(sound), most):
            features = extractor(sound[first : first + most], sampling_rate=rate)
            clip = np.array(features["input_features"], np.float32)
            yield [clip, np.array([model.transcribe(clip)], np.int64)]
        job.progress(done, len(rows))
