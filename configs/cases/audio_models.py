"""The PyTorch models of the dynamic-batch case. Their weights come from the seed."""

import torch
from torch import nn
from torch.nn import functional

B0 = (  # Expansion, channels, repeats, stride, kernel.
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3),
)  # fmt: skip


def conv_norm(before, after, size=1, stride=1, groups=1):
    """Padded as efficientnet_pytorch does it: by a layer of its own, with the odd row last."""
    first, last = (size - stride) // 2, (size - stride + 1) // 2
    padding = nn.ZeroPad2d((first, last, first, last)) if size > 1 else nn.Identity()
    conv = nn.Conv2d(before, after, size, stride, groups=groups, bias=False)
    return nn.Sequential(padding, conv, nn.BatchNorm2d(after, momentum=1.0))


class Block(nn.Module):
    def __init__(self, before, after, expansion, stride, size):
        super().__init__()
        wide, narrow = before * expansion, before // 4
        expand = (conv_norm(before, wide), nn.SiLU()) if expansion > 1 else ()
        self.filter = nn.Sequential(*expand, conv_norm(wide, wide, size, stride, wide), nn.SiLU())
        self.gate = nn.Sequential(
            nn.Conv2d(wide, narrow, 1), nn.SiLU(), nn.Conv2d(narrow, wide, 1), nn.Sigmoid()
        )
        self.project = conv_norm(wide, after)
        self.residual = before == after and stride == 1

    def forward(self, x):
        y = self.filter(x)
        y = self.project(y * self.gate(functional.adaptive_avg_pool2d(y, 1)))
        return x + y if self.residual else y


def efficientnet(groups=B0, channels=1, classes=400):
    """EfficientNet-B0 on a mel spectrogram of [batch, 1, 128, 96]."""
    layers, before = [conv_norm(channels, 32, 3, 2), nn.SiLU()], 32
    for expansion, after, repeats, stride, size in groups:
        for repeat in range(repeats):
            layers.append(Block(before, after, expansion, 1 if repeat else stride, size))
            before = after
    head = (nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, classes))
    model = nn.Sequential(*layers, conv_norm(before, 1280), *head)
    with torch.no_grad():  # Without real statistics, the input fades away within a few blocks.
        model(torch.randn(4, channels, 128, 96))
    return model.eval()


def separable(channels=192, depth=6):
    """Depthwise and pointwise Conv1d layers on [batch, channels, steps]."""
    layers = []
    for _ in range(depth):
        depthwise = nn.Conv1d(channels, channels, 9, padding=4, groups=channels)
        layers += depthwise, nn.Conv1d(channels, channels, 1), nn.ReLU()
    return nn.Sequential(*layers).eval()
