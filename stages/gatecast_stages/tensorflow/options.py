"""The options of `convert`."""

from typing import Annotated

from pydantic import Field

from gatecast_stages.options import Options


class ConvertOptions(Options):
    """Convert a saved model to another format."""

    opset: Annotated[int, Field(ge=11, le=23)] = 18
    """The ONNX opset, where the conversion is to ONNX. tf2onnx reaches 18 at most."""
    channels_last: bool = False
    """From ONNX: keep images channels-last between ops. Set by the repair `remove-transposes`."""
    native_groups: bool = False
    """From ONNX: one op for a grouped convolution. Set by the repair `native-convolutions`."""
    tuned: bool = False
    """From ONNX: forms that suit TensorFlow, and not LiteRT. Set by `native-convolutions` too."""
    inline: bool = False
    """From ONNX: write one graph with no function calls. Set by the repair `inline-functions`."""
