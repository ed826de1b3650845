"""Eager PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import torch

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.pytorch.saved import open_module
from gatecast_stages.runner import Array, Runner


class TorchRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        torch.set_num_threads(settings.threads)
        self._module = open_module(path)

    @property
    def runtime(self) -> str:
        return f"torch {torch.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with torch.inference_mode():
            # Copies, because a module may change its input in place.
            return [output.numpy() for output in self._module(*map(torch.tensor, inputs))]
