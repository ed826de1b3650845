"""Runs models on another machine. `gatecast.workers.ssh` is this machine's end of the link.

`wire`, `shelves` and `agent` start before anything is installed there, so they use only the
standard library of Python 3.8.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from gatecast_stages.catalog import declared
from gatecast_stages.errors import suggest
from gatecast_stages.frozen import Frozen
from gatecast_stages.options.runtime import Runtime, Setup
from gatecast_stages.stage import Format

RUNNER = f"{__name__}.runner:SshRunner"
SESSION = f"{__name__}.session"
NEEDS = {
    "onnx": ("onnxruntime", "onnx"),
    "litert": ("ai-edge-litert",),
    "genai": ("onnxruntime-genai", "onnx", "onnx-ir", "tokenizers"),
}
"""The part of its toolchain that a format's runner imports. Any other format gets all of it."""


class Ssh(Frozen):
    """A machine that `ssh` can reach without a prompt."""

    host: str
    """The destination, as `ssh` takes it."""
    config: Path | None = None
    """An ssh config file, in place of your own."""
    python: str = Field("python3", min_length=1)
    """The Python over there."""
    folder: str = Field("~/.cache/gatecast", min_length=1)
    """Where the runtimes and the models are kept over there."""
    formats: tuple[str, ...] = Field(("onnx", "litert", "openvino", "genai"), min_length=1)
    """The formats that run there. `saved-model` is no default, as it brings all of TensorFlow."""

    @field_validator("host")
    @classmethod
    def _a_destination(cls, host: str) -> str:
        if not host or host.startswith("-") or not host.isprintable() or " " in host:
            raise ValueError(
                f"{host!r} is no ssh destination. Write a name such as pi@board, and put ports, "
                "keys and other options into your ssh config"
            )
        return host

    @field_validator("formats")
    @classmethod
    def _files(cls, formats: tuple[str, ...]) -> tuple[str, ...]:
        known = [format.name for format in declared(Format) if not format.from_code]
        for name in sorted(set(formats) - set(known)):
            raise ValueError(f'"{name}" is no format that can be sent. {suggest(name, known)}')
        return formats

    @property
    def name(self) -> str:
        """What messages and manifests call the machine. It leaves the user out."""
        return self.host.removeprefix("ssh://").rpartition("@")[2]


def _spelt_out(value: object) -> object:
    return {"host": value} if isinstance(value, str) else value


def _over_there(setup: Setup, machine: Ssh) -> Setup:
    return replace(setup, location=machine.name)


SSH = Runtime(
    "ssh",
    Ssh.model_fields["formats"].default,
    Annotated[Ssh, BeforeValidator(_spelt_out, json_schema_input_type=str | Ssh)],
    "The machine to time and run models on, as a destination for `ssh`.",
    _over_there,
    beside=("onnxruntime", "provider", "litert", "delegate"),
)
DECLARATIONS = (SSH,)
