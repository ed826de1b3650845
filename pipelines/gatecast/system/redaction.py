"""Keeps credentials out of messages and logs, whoever printed them."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gatecast.system import atomic
from gatecast_stages.user_code.environment import is_secret

MASK = "***"
_SHORTEST = 8
"""A shorter value, such as `1` or `none`, would be found in any text."""
_SHAPES = re.compile(
    r"(?<=://)[^\s/'\"]+(?=@)"
    r"|(?<![\w-])hf_[A-Za-z0-9]{30,}"
    r"|(?P<keep>[?&][\w-]{0,40}(?i:token|key|keyid|signature|sig|credential|password)=)[^\s&'\"]+"
)


def redacted(text: str) -> str:
    """Masks the environment's secrets, hub tokens and the credentials in addresses."""
    values = {value.strip() for name, value in os.environ.items() if is_secret(name)}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, MASK)
    return _SHAPES.sub(lambda match: (match["keep"] or "") + MASK, text)


def redact_logs(folder: Path) -> None:
    """Masks the secrets in logs once their writers have ended, as converters write directly."""
    for log in folder.glob("*.log"):
        with suppress(OSError):
            text = log.read_text("utf-8", errors="replace")
            if (clean := redacted(text)) != text:
                log.unlink()  # On a full disk, no log is better than this one.
                atomic.write_text(log, clean)
