"""LiteRT, formerly TensorFlow Lite."""

from gatecast_stages.artifact import Artifact
from gatecast_stages.litert.runtimes import RUNTIMES
from gatecast_stages.options import OptimizeOptions, RewriteOptions
from gatecast_stages.quantization.declarations import graph_stages, graph_targets
from gatecast_stages.stage import Format, Source, Stage, Usage

_HERE = __name__
_USAGE = """\
interpreter = Interpreter(path)
slots = [detail["index"] for detail in interpreter.get_input_details()]
for slot, x in zip(slots, inputs.values()):
    interpreter.resize_tensor_input(slot, x.shape)
interpreter.allocate_tensors()
for slot, x in zip(slots, inputs.values()):
    interpreter.set_tensor(slot, x)
interpreter.invoke()
outputs = [  # get_tensor refuses an empty output.
    interpreter.get_tensor(p["index"]) if p["shape"].all() else np.empty(p["shape"], p["dtype"])
    for p in interpreter.get_output_details()
]"""
_REWRITES = {"decompose-hard-swish": "hard_swish", "fold-channel-scales": "channel_scales"}
_QUANTIZER = f"{_HERE}.quantization.quantize"
_TOOLS = {"dynamic": "litert dynamic"}


def _flex_needed(model: Artifact) -> str | None:
    flex = ", ".join(name for name in model.ops if name.startswith("Flex"))
    return f"the model does not run without the Flex delegate: it has {flex}" if flex else None


FORMAT = Format(
    name="litert",
    filename="model.tflite",
    toolchain="runtimes",
    describe=f"{_HERE}.model:describe",
    runner=f"{_HERE}.runner:LiteRtRunner",
    editor=f"{_HERE}.editor:LiteRtEditor",
    title="LiteRT",
    competes=True,
    usage=Usage("ai-edge-litert", "from ai_edge_litert.interpreter import Interpreter", _USAGE),
    port_scales=f"{_HERE}.model:port_scales",
    obstacle=_flex_needed,
)

DECLARATIONS = (
    FORMAT,
    *RUNTIMES,
    Source(
        "litert", "litert", "runtimes", f"{_HERE}.source:load",
        suffixes=(".tflite",), keys=("outputs", "signature", "value"), title="LiteRT files",
        gives_traits=False,
    ),
    Stage("optimize", "litert", "litert", "runtimes", f"{_HERE}.optimize:run", OptimizeOptions),
    *graph_stages(FORMAT, _QUANTIZER, tool=lambda options: _TOOLS.get(options.mode)),
    *graph_targets(FORMAT),
    *(
        Stage(
            "rewrite", "litert", "litert", "runtimes", f"{_HERE}.rewrites.{module}:run",
            RewriteOptions, name,
        )
        for name, module in _REWRITES.items()
    ),
)  # fmt: skip
