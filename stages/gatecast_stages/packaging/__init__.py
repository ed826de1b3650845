"""Makes a model ready for its clients."""

from gatecast_stages.options.package import MetadataOptions
from gatecast_stages.stage import Stage, Target

_FOR_PIXELS = ("optimize", {"adapt": {"layout": "nhwc", "fold_normalisation": True}})
_TO_BYTES = ("calibrate", {"quantize": {"mode": "static", "io": "uint8"}})
_FOR_A_TASK = ("metadata", "verify", "package")

DECLARATIONS = (
    Stage(
        "metadata", "litert", "litert", "runtimes", f"{__name__}.metadata:run", MetadataOptions,
        embeds="labels",
    ),
    Target(
        "mediapipe",
        "A float image classifier or embedder for MediaPipe Tasks, "
        "with its metadata and labels inside.",
        "litert", (*_FOR_PIXELS, *_FOR_A_TASK),
    ),
    Target(
        "mediapipe-int8",
        "An int8 image classifier or embedder for MediaPipe Tasks, "
        "which takes a picture's own bytes.",
        "litert", (*_FOR_PIXELS, *_TO_BYTES, *_FOR_A_TASK),
    ),
)  # fmt: skip
