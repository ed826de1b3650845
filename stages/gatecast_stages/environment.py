"""Environment variables, as secrets and as inputs of the user's code."""

import hashlib
import os
import re

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|KEY_ID|AUTH_STRING)$", re.I)


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def digest_variable(name: str) -> str:
    return hashlib.sha256(ascii((name, os.environ.get(name))).encode()).hexdigest()[:32]
