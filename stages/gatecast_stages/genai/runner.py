"""onnxruntime-genai."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime_genai as og

from gatecast_stages.errors import InputError
from gatecast_stages.genai.folder import Folder
from gatecast_stages.genai.generating import NEW_TOKENS, Generating, Reading
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.runner import Array


class GenaiRunner(Generating):
    runtime = f"onnxruntime-genai {og.__version__}"

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        folder, config = Folder(path), og.Config(str(path))
        self.folder, self.architecture = path, folder.architecture
        # An idle thread that spins would take a core from the other model in the gate.
        session = {"intra_op_num_threads": settings.threads, "session.force_spinning_stop": "1"}
        graphs = {part: {"session_options": session} for part in folder.graphs}
        config.overlay(json.dumps({"model": graphs}))
        self._model, self._last_only = og.Model(config), folder.scores_last_only

    def begin(self, clip: Array | None, length: int) -> Reading:
        if length > (most := self.architecture.context):
            raise InputError(
                f"the model holds {most} tokens, and a call needs {length}. "
                f"Keep `gate.dims.context` at {most - NEW_TOKENS} or less"
            )
        params = og.GeneratorParams(self._model)
        params.set_search_options(max_length=min(length + 1, most), do_sample=False, num_beams=1)
        generator = og.Generator(self._model, params)
        if clip is not None:
            generator.set_model_input("audio_features", clip)

        def read(tokens: Sequence[int], every: bool) -> Array:
            if every and self._last_only:
                return np.concatenate([read([token], False) for token in tokens])
            generator.append_tokens(np.array(tokens, np.int32))
            scores = generator.get_output("logits") if every else generator.get_logits()
            return np.array(scores[0], np.float32)

        return read

    def prompt(self, text: str) -> list[int]:
        tokenizer = og.Tokenizer(self._model)
        if (self.path / "chat_template.jinja").exists():
            text = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": text}]))
            return list(tokenizer.encode(text).tolist())
        return list(self.words.encode(text).ids)
