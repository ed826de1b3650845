"""A whole transformers model in the store, which generates with its cache."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
import transformers.modeling_utils  # So that a worker imports it once, and not each child.

from gatecast_stages.artifact import Description
from gatecast_stages.frozen import Frozen
from gatecast_stages.genai.generating import Architecture, Generating, Reading
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.pytorch.transformer.repo import Repo
from gatecast_stages.runner import Array

FOLDER = "transformers"
"""Where the weights and the tokenizer are, beside the artifact's file."""


class Pretrained(Frozen):
    """The artifact's file."""

    kind: str
    """The class that loads it."""
    trust: bool
    architecture: Architecture


def read(path: Path) -> Pretrained:
    return Pretrained.model_validate_json(path.read_bytes())


def describe(path: Path) -> Description:
    architecture = read(path).architecture
    return Description(signature=architecture.signature, workload=architecture.workload())


class TransformersRunner(Generating):
    runtime = f"torch {torch.__version__}"

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        torch.set_num_threads(settings.threads)
        saved = read(path)
        self.folder, self.architecture = path.with_name(FOLDER), saved.architecture
        self._repo = Repo(str(self.folder), None, saved.trust)
        loader = getattr(transformers, saved.kind).from_pretrained
        self._model = self._repo.load(loader, dtype=torch.float32)

    def begin(self, clip: Array | None, length: int) -> Reading:
        kept: dict[str, object] = {"use_cache": True}
        if clip is not None:
            with torch.inference_mode():
                kept["encoder_outputs"] = self._model.get_encoder()(torch.tensor(clip))

        def read(tokens: Sequence[int], every: bool) -> Array:
            given = {"input_ids" if clip is None else "decoder_input_ids": torch.tensor([tokens])}
            with torch.inference_mode():
                result = self._model(**given, **kept)
            kept["past_key_values"] = result.past_key_values
            scores: Array = result.logits[0, 0 if every else -1 :].numpy()
            return scores

        return read

    def prompt(self, text: str) -> list[int]:
        tokenizer = self._repo.tokenizer()
        if not tokenizer.chat_template:
            return list(tokenizer(text)["input_ids"])
        chat = [{"role": "user", "content": text}]
        return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
