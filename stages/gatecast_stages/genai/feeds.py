"""Turns a workload's samples into the inputs of each of its graphs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnxruntime as ort

from gatecast_stages.errors import StageError
from gatecast_stages.genai.folder import Folder
from gatecast_stages.onnx.model import read, signature_of
from gatecast_stages.runner import Array


def graph_feeds(
    folder: Folder, part: str, samples: Iterable[Sequence[Array]]
) -> Iterator[dict[str, Array]]:
    """Yields the inputs by name with which one graph reads each sample whole, from an empty cache.

    Whisper's decoder gets the keys and values that this folder's encoder makes of the clip.
    """
    specs, decoder = signature_of(read(folder.graphs[part])).inputs, folder.config["decoder"]
    listens = part == "decoder" and "encoder" in folder.graphs
    encoder = ort.InferenceSession(folder.graphs["encoder"]) if listens else None
    for *clip, tokens in samples:
        known = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "position_ids": np.arange(tokens.size)[None],
            **({"audio_features": clip[0]} if clip else {}),
        }
        if encoder:
            names = [output.name.replace("present", "past") for output in encoder.get_outputs()]
            known |= zip(names, encoder.run(None, {"audio_features": clip[0]}), strict=True)
        for spec in (spec for spec in specs if spec.name not in known):
            if not spec.name.startswith("past"):
                raise StageError(f"the {part} takes {spec}, which is neither tokens nor a cache")
            free = {"batch_size": 1, "kv_cache_dim": decoder["head_size"]}
            known[spec.name] = np.zeros(
                [free.get(d, 0) if isinstance(d, str) else d for d in spec.shape]
            )
        yield {spec.name: known[spec.name].astype(spec.dtype, copy=False) for spec in specs}
