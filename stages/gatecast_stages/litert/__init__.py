"""LiteRT, formerly TensorFlow Lite."""

from gatecast_stages.options import OptimizeOptions, RewriteOptions
from gatecast_stages.quantization.declarations import graph_stages
from gatecast_stages.stage import Format, Source, Stage

_HERE = __name__
_REWRITES = {"decompose-hard-swish": "hard_swish", "fold-channel-scales": "channel_scales"}

FORMAT = Format(
    name="litert",
    filename="model.tflite",
    toolchain="runtimes",
    describe=f"{_HERE}.model:describe",
    runner=f"{_HERE}.runner:LiteRtRunner",
    editor=f"{_HERE}.editor:LiteRtEditor",
)

DECLARATIONS = (
    FORMAT,
    Source("litert", "litert", "runtimes", f"{_HERE}.source:load", suffixes=(".tflite",)),
    Stage("optimize", "litert", "litert", "runtimes", f"{_HERE}.optimize:run", OptimizeOptions),
    *graph_stages(FORMAT, quantizer=f"{_HERE}.quantize"),
    *(
        Stage(
            "rewrite", "litert", "litert", "runtimes", f"{_HERE}.rewrites.{module}:run",
            RewriteOptions, name,
        )
        for name, module in _REWRITES.items()
    ),
)  # fmt: skip
