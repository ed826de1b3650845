"""Spells tokens out for a person to read. Most runtimes' toolchains have no tokenizer library."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gatecast_stages.samples.text import read_text

_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTED} | {
    chr(256 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTED}))
}
"""The letter that a byte-level tokenizer writes for each byte."""


@dataclass(frozen=True)
class Vocabulary:
    pieces: Mapping[int, str]
    decoder: str | None
    """Its type, as the tokenizer's file names it."""

    @classmethod
    def read(cls, folder: Path | None) -> Self | None:
        """Reads the `tokenizer.json` in this folder, if there is one."""
        if not folder or not (file := folder / "tokenizer.json").is_file():
            return None
        whole = json.loads(read_text(file))
        listed = whole["model"]["vocab"]
        if isinstance(listed, dict):
            pieces = {index: piece for piece, index in listed.items()}
        else:
            pieces = {index: piece for index, (piece, _) in enumerate(listed)}
        pieces |= {token["id"]: token["content"] for token in whole.get("added_tokens", ())}
        return cls(pieces, (whole.get("decoder") or {}).get("type", "WordPiece"))

    def text(self, tokens: Iterable[int]) -> str:
        pieces = [self.pieces.get(token, f"[{token}]") for token in tokens]
        if self.decoder == "WordPiece":
            return " ".join(pieces).replace(" ##", "")
        joined = "".join(pieces)
        if self.decoder == "ByteLevel":
            data = (bytes([_BYTES[c]]) if c in _BYTES else c.encode() for c in joined)
            return b"".join(data).decode(errors="replace")
        return joined.replace("▁", " ").replace("</w>", " ").strip()
