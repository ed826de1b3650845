"""The options of `quantize` on an OpenVINO model."""

from typing import Self

from pydantic import model_validator

from gatecast_stages.options.precision import Compute
from gatecast_stages.options.quantize import QuantizeOptions


class OpenVinoQuantizeOptions(QuantizeOptions):
    """Quantize the weights and the inputs of an OpenVINO model's layers."""

    compute: Compute = "auto"
    """On OpenVINO: the type of what stays float. `auto` takes bfloat16 if right and faster."""

    @model_validator(mode="after")
    def _fit_openvino(self) -> Self:
        for key, given in (
            ("mode", self.mode != "static"),
            ("activations", self.activations == "int16"),
            ("io", self.io != "float"),
            ("integer_only", self.integer_only),
        ):
            if given:
                raise ValueError(
                    f'OpenVINO models have no "{key}: {str(getattr(self, key)).lower()}". '
                    "Remove it, or choose an ONNX or a LiteRT target"
                )
        return self
