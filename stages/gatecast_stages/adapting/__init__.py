"""Changes what a model's image inputs take: another layout, or plain pixels."""

from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.stage import Stage

DECLARATIONS = tuple(
    Stage(
        "adapt", format, format, "runtimes", f"{__name__}.{format}:run", AdaptOptions,
        needs_float=True, changes_function=True,
    )
    for format in ("onnx", "litert")
)  # fmt: skip
