"""Makes attention models fast on ONNX Runtime."""

from gatecast_stages.options import RewriteOptions, SampledOptions
from gatecast_stages.stage import Stage


def _rewrite(name: str, module: str, options: type[RewriteOptions]) -> Stage:
    return Stage("rewrite", "onnx", "onnx", "runtimes", f"{__name__}.{module}:run", options, name)


DECLARATIONS = (
    _rewrite("fuse-attention", "fusing", RewriteOptions),
    _rewrite("drop-unread-tokens", "unread", RewriteOptions),
    _rewrite("smooth-activations", "smoothing", SampledOptions),
)
