"""Environment variables, as secrets and as inputs of the user's code."""

import hashlib
import os
import re

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|KEY_ID|AUTH_STRING)$", re.I)
_CREDENTIAL_NAME = re.compile(
    r"(^|_)(SECRET|PASSWORD|PASSWD|AUTH_STRING|(API|ACCESS|SECRET|PRIVATE)_KEY(_ID)?"
    r"|(API|ACCESS|AUTH|SESSION|HF|HUB|GITHUB)_TOKEN)$",
    re.I,
)


def is_secret(variable: str) -> bool:
    """Whether a variable may hold a secret. To mask a value in vain costs little."""
    return bool(_SECRET_NAME.search(variable))


def is_credential(variable: str) -> bool:
    """Whether it surely holds a secret. `CHECKPOINT_KEY` or `PAD_TOKEN` may change a model."""
    return bool(_CREDENTIAL_NAME.search(variable))


def digest_variable(name: str) -> str:
    return hashlib.sha256(ascii((name, os.environ.get(name))).encode()).hexdigest()[:32]
