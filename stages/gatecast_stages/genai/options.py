"""The options of this format's `quantize`."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, model_validator

from gatecast_stages.options import Options


class LowBitOptions(Options):
    """Store the weights of a model that generates in fewer bits."""

    calibration_remedy = (
        "Add `data: {calibration: FILE}` or `--data FILE`, with a few thousand words of text like "
        "your users'. For Whisper, name a folder of 16 or more WAV files"
    )

    weights: Literal["int8", "int4"] = "int8"
    """With `int4`, the layers that measure as sensitive get more bits."""
    growth: NonNegativeFloat = 0.2
    """For `int4`: by what share the layers that get 8 bits may enlarge the weights."""
    wide_layers: tuple[str, ...] | None = None
    """For `int4`: give 8 bits to the layers with these names or patterns, and do not search."""
    exclude: tuple[str, ...] = ()
    """Op types, or patterns of op names, to leave in float. Each must match something."""
    hardware: Literal["portable", "host"] = "portable"
    """`portable` keeps the model right on x86 without VNNI. Default: the config's `hardware`."""

    @property
    def reads_data(self) -> bool:
        return True

    @model_validator(mode="after")
    def _fit_the_weights(self) -> Self:
        if self.weights == "int8" and (
            given := {"growth", "wide_layers"} & set(self.model_dump(exclude_defaults=True))
        ):
            raise ValueError(
                f'"{min(given)}" needs weights: int4. With int8, every layer has 8 bits'
            )
        return self
