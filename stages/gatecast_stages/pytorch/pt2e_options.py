"""The options of `quantize: {via: pt2e}`."""

from typing import Self

from pydantic import model_validator

from gatecast_stages.options.quantize import QuantizeOptions

_UNDERSTOOD = ("mode", "keep_float", "hardware")


class Pt2eOptions(QuantizeOptions):
    """Quantize the PyTorch source with PT2E, and export that."""

    @model_validator(mode="after")
    def _fit_pt2e(self) -> Self:
        if self.mode not in ("static", "dynamic"):
            raise ValueError(f"PT2E has no mode {self.mode}. Remove `via: pt2e`")
        if self.keep_float and self.mode == "static":
            raise ValueError('PT2E takes "keep_float" in dynamic mode only. Remove it')
        for key in self.model_dump(exclude_defaults=True, exclude=set(_UNDERSTOOD)):
            raise ValueError(f'PT2E has no option "{key}". Remove it, or `via: pt2e`')
        return self
