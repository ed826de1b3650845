"""The usual ways to scale pixels, by the names that `data.image` and `--image` take."""

from typing import Literal, NamedTuple

from gatecast_stages.artifact import ImageSteps

ScalingName = Literal["imagenet", "0..1", "-1..1", "0..255"]


class Scaling(NamedTuple):
    meaning: str
    scale: float | None = None
    mean: float | tuple[float, ...] = 0.0
    std: float | tuple[float, ...] = 1.0

    @property
    def steps(self) -> ImageSteps:
        return ImageSteps(scale=self.scale, mean=self.mean, std=self.std)


SCALINGS: dict[str, Scaling] = {
    "imagenet": Scaling(
        "ImageNet's mean and std, as for most classifiers from torchvision and timm",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "0..1": Scaling("pixel / 255, as for YOLO"),
    "-1..1": Scaling(
        "pixel / 127.5 - 1, as for TensorFlow's MobileNet and Inception", None, 0.5, 0.5
    ),
    "0..255": Scaling("pixels as they are, for a model that scales them itself", scale=1),
}
