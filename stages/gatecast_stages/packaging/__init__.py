"""Makes a model ready for its clients."""

from gatecast_stages.options.package import MetadataOptions, PackageOptions
from gatecast_stages.stage import Stage

DECLARATIONS = (
    Stage("metadata", "litert", "litert", "runtimes", f"{__name__}.metadata:run", MetadataOptions),
    # A package reports on the whole build, so it is written at publishing, and by no worker.
    *(
        Stage("package", format, None, "runtimes", "", PackageOptions)
        for format in ("onnx", "litert", "saved-model")
    ),
)
