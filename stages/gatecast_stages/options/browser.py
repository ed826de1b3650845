"""The value of `gate.runtime.browser`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from gatecast_stages.frozen import Frozen


class Browser(Frozen):
    """Chromium, or a browser that is built on it."""

    path: Path | None = None
    """The browser's program. Default: Chromium, Chrome or Edge, wherever it is installed."""
    backend: Literal["wasm", "webgpu"] = "wasm"
    """What runs the model. One that the browser lacks is an error."""


def _spelled_out(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    return {"path": value} if isinstance(value, str) else value


Choice = Annotated[
    Browser | None, BeforeValidator(_spelled_out, json_schema_input_type=bool | str | Browser)
]
