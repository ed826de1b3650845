"""A folder that onnxruntime-genai loads: its config, its graphs and its tokenizer."""

import json
import shutil
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from gatecast_stages.artifact import Description, Weights
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.genai.conventions import conventions_of
from gatecast_stages.genai.generating import Architecture, tokens_of
from gatecast_stages.onnx import model as onnx_model
from gatecast_stages.samples.text import read_text

CONFIG = "genai_config.json"
_FEW_BITS, _FEW_BITS_LEEWAY = 7, 3
"""A language model whose layers average fewer bits may lose so many times the usual budgets, which
allows 15% of perplexity. Plain rounding to 4 bits costs a small model twice that."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.config: dict[str, Any] = json.loads(read_text(path / CONFIG))["model"]
            parts = ("encoder", "decoder") if self.config["type"] == "whisper" else ("decoder",)
            self.graphs = {part: path / self.config[part]["filename"] for part in parts}
            """The file of each graph, in running order."""
            self._sizes = int(self.config["vocab_size"]), int(self.config["context_length"])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{CONFIG} does not describe a language model or Whisper "
                f"({type(error).__name__}: {reason_of(error)}). Build the folder again"
            ) from None

    @cached_property
    def architecture(self) -> Architecture:
        mels = None
        if encoder := self.graphs.get("encoder"):
            mels = onnx_model.read_proto(encoder).graph.input[0].type.tensor_type.shape.dim[1]
        ends = tokens_of(self.config.get("eos_token_id"))
        return Architecture(*self._sizes, ends, mels and mels.dim_value)

    @cached_property
    def scores_last_only(self) -> bool:
        """Whether the decoder gives scores for its last token alone, as `prune_lm_head` has it."""
        logits = onnx_model.read_proto(self.graphs["decoder"]).graph.output[0]
        return [dim.dim_value for dim in logits.type.tensor_type.shape.dim[1:2]] == [1]

    def copy_without_graphs(self, destination: Path) -> None:
        """Copies all but the graphs and their weights, whose names start with the graphs'."""
        graphs = tuple(graph.name for graph in self.graphs.values())
        destination.mkdir()
        for file in self.path.iterdir():
            if file.is_file() and not file.name.startswith(graphs):
                shutil.copyfile(file, destination / file.name)


def describe(path: Path) -> Description:
    """Describes the workload, with the ops and the weights of all its graphs."""
    folder = Folder(path)
    parts = [onnx_model.describe(graph) for graph in folder.graphs.values()]
    weights = [one for part in parts for one in part.weights or ()]
    coarse = _mean_bits(weights) < _FEW_BITS and not folder.architecture.mels
    workload = folder.architecture.workload(_FEW_BITS_LEEWAY if coarse else 1)
    conventions = conventions_of(path, folder.architecture.ends)
    return Description(
        signature=folder.architecture.signature,
        workload=workload.model_copy(update={"conventions": conventions}),
        ops=sum((Counter(part.ops) for part in parts), Counter()),
        kinds=sum((Counter(part.kinds) for part in parts), Counter()),
        quantized=any(part.quantized for part in parts),
        weights=tuple(weights),
    )


def _mean_bits(weights: list[Weights]) -> float:
    """Gives the mean width of the layers' weights, with 8 bits for any that is wider."""
    layers = [one for one in weights if one.role == "layer"]
    bits = (one.values * (4 if one.dtype.endswith(("int2", "int4")) else 8) for one in layers)
    return sum(bits) / sum(one.values for one in layers) if layers else 8
