"""ONNX, on ONNX Runtime."""

from gatecast_stages.onnx.runtimes import RUNTIMES
from gatecast_stages.options import OptimizeOptions, RewriteOptions, SampledOptions
from gatecast_stages.options.timed import TimedOptions
from gatecast_stages.quantization.declarations import graph_stages, graph_targets
from gatecast_stages.stage import Format, Lock, Source, Stage, Usage

_HERE = __name__
_USAGE = """\
session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
outputs = session.run(names, inputs)"""
_REWRITES = {
    "simplify-first": "rewrites.simplifying",
    "expand-composite-ops": "rewrites.function_bodies",
    "mean-as-pool": "rewrites.mean_as_pool",
    "vectorise-elu": "rewrites.elu",
    "decompose-hard-swish": "rewrites.hard_swish",
    "fold-channel-scales": "rewrites.channel_scales",
    "pad-channels": "rewrites.channels",
    "unsign-activations": "rewrites.unsigned",
}
_BRANCH_REWRITES = {
    "open-branches": "rewrites.open_branches",
    "fold-branches": "rewrites.fold_branches",
}

FORMAT = Format(
    name="onnx",
    filename="model.onnx",
    toolchain="runtimes",
    describe=f"{_HERE}.model:describe",
    runner=f"{_HERE}.runner:OnnxRunner",
    editor=f"{_HERE}.editor:OnnxEditor",
    title="ONNX",
    competes=True,
    usage=Usage("onnxruntime", "import onnxruntime", _USAGE),
    port_scales=f"{_HERE}.model:port_scales",
)

DECLARATIONS = (
    Lock("runtimes"),
    FORMAT,
    *RUNTIMES,
    Source(
        "onnx",
        "onnx",
        "runtimes",
        f"{_HERE}.source:load",
        suffixes=(".onnx",),
        keys=("outputs", "value"),
        title="ONNX files",
        gives_traits=False,
    ),
    Stage("optimize", "onnx", "onnx", "runtimes", f"{_HERE}.optimize:run", OptimizeOptions),
    Stage(
        "rewrite", "onnx", "onnx", "runtimes", f"{_HERE}.forms.choosing:run", TimedOptions,
        "suit-kernels",
    ),
    *graph_stages(FORMAT, quantizer=f"{_HERE}.quantization.quantize"),
    *graph_targets(FORMAT),
    *(
        Stage("rewrite", "onnx", "onnx", "runtimes", f"{_HERE}.{m}:run", SampledOptions, n)
        for n, m in _BRANCH_REWRITES.items()
    ),
    *(
        Stage("rewrite", "onnx", "onnx", "runtimes", f"{_HERE}.{m}:run", RewriteOptions, n)
        for n, m in _REWRITES.items()
    ),
)  # fmt: skip
