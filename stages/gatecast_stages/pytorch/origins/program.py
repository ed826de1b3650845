"""A program saved by `torch.export`."""

from pathlib import Path

import torch

FILENAME = "program.pt2"


def rebuild(folder: Path) -> torch.nn.Module:
    module: torch.nn.Module = torch.export.load(folder / FILENAME).module()
    # The mode was fixed at export, and the module's own `train` raises an error to say so.
    module.train = lambda mode=True: module
    return module
