"""The options of this format's `quantize`."""

from typing import Literal

from gatecast_stages.options import Options


class LowBitOptions(Options):
    """Store the weights of a model that generates in fewer bits."""

    calibration_remedy = (
        "Add `data: {calibration: FILE}` or `--data FILE`, with a few thousand words of text like "
        "your users'. For Whisper, name a folder of 16 or more WAV files"
    )

    weights: Literal["int8", "int4"] = "int8"
    """With `int4`, the layers that measure as sensitive get more bits."""

    @property
    def reads_data(self) -> bool:
        return True
