"""How a folder turns text into tokens and back. The gate feeds tokens, so it cannot see that."""

import hashlib
import json
from pathlib import Path

from gatecast_stages.genai.generating import PROMPTS, read_tokenizer

_TEXTS = (*PROMPTS, "  It's 12345.67\t\n\n\r\nOK?! ", "Ça, cafe\u0301, ﬁn, Привет, 你好, مرحبا 🙂")
_MARKS = ("bos_token", "eos_token")
"""A chat template may name these."""


def conventions_of(folder: Path, ends: frozenset[int]) -> dict[str, str]:
    """Digests what the files do. Their bytes differ between the tools that have saved them."""
    tokenizer, template = read_tokenizer(folder), folder / "chat_template.jinja"
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    marks = (settings.get(key) for key in _MARKS)
    encoded = [tokenizer.encode(text).ids for text in _TEXTS]
    parts = {
        "tokenizer": [
            sorted(tokenizer.get_vocab().items()),
            json.loads(tokenizer.to_str())["model"].get("merges"),
            encoded,
            tokenizer.decode_batch(encoded),
            [mark.get("content") if isinstance(mark, dict) else mark for mark in marks],
        ],
        "chat template": template.exists() and template.read_text("utf-8", "replace").rstrip("\n"),
        "end tokens": sorted(ends),
    }
    return {
        name: hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16]
        for name, part in parts.items()
    }
