"""The model of the efficientnet case. `prepare.py` runs this file for its labels.

Usage: python picture_models.py LABELS
"""

import sys
from pathlib import Path

import timm
from timm.data import ImageNetInfo
from torch import nn
from torch.nn import functional


class Wrapped(nn.Module):
    """Takes pictures with their channels last, and gives scores of length 1."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return functional.normalize(self.model(x.permute(0, 3, 1, 2)), dim=1)


def efficientnet():
    return Wrapped(timm.create_model("efficientnet_b3.ra2_in1k", pretrained=True))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(ImageNetInfo().label_descriptions()) + "\n")
