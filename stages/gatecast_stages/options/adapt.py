"""The options of `adapt`."""

from typing import Literal

from gatecast_stages.options import Options


class AdaptOptions(Options):
    """Change what the model's image inputs take."""

    layout: Literal["source", "nhwc"] = "source"
    """`nhwc` makes inputs with four axes channels-last, unless they end in 1, 3 or 4 channels."""
    fold_normalisation: bool = False
    """Take pixels from 0 to 255, and apply the scale, mean and std of `data.image` in the graph."""

    @property
    def reads_data(self) -> bool:
        return self.fold_normalisation  # The feed says how pictures are normalised.
