"""Makes attention models fast on ONNX Runtime."""

from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Stage


class SmoothingOptions(RewriteOptions):
    """Apply one exact graph rewrite. Repairs insert this stage."""

    @property
    def reads_data(self) -> bool:
        return True


def _rewrite(name: str, module: str, options: type[RewriteOptions]) -> Stage:
    return Stage("rewrite", "onnx", "onnx", "runtimes", f"{__name__}.{module}:run", options, name)


DECLARATIONS = (
    _rewrite("fuse-attention", "fusing", RewriteOptions),
    _rewrite("drop-unread-tokens", "unread", RewriteOptions),
    _rewrite("smooth-activations", "smoothing", SmoothingOptions),
)
