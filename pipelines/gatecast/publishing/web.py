"""What a package gains when its model was gated in a browser: a page, its modules and a runtime.

The page loads nothing from elsewhere. `model.js` uses the gate's backend and threads, and
`picture.js` follows Pillow's arithmetic, so the pixels are those that the gate saw. The runtime
takes 15 MB for ONNX, and 29 MB for LiteRT, of which a browser loads 10.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gatecast.system.hashing import files_in
from gatecast.workers.web_toolchain import WebToolchain
from gatecast_stages.artifact import Artifact
from gatecast_stages.browser import libraries
from gatecast_stages.packaging.pixels import Preprocessing

_PAGE = Path(__file__).with_name("templates") / "web"


def web_files(format: str, backend: str) -> dict[str, Path]:
    """Gives the files to copy, by their place in the package."""
    lib = WebToolchain().folder / "lib"
    own = {file.name: file for file in (*files_in(_PAGE), libraries.PAGE / "runtime.js")}
    return own | {f"lib/{name}": lib / name for name in libraries.FILES[format, backend]}


def about_for_the_web(
    model: Artifact,
    pixels: Preprocessing | None,
    labels: Sequence[str],
    sizes: Mapping[str, int],
    constants: Mapping[str, Any],
) -> dict[str, Any]:
    """Describes a model to `model.js`. `sizes` and `constants` make its example inputs."""
    inputs = [
        {
            **spec.model_dump(mode="json"),
            "example": [dim if isinstance(dim, int) else 1 for dim in spec.shape_at(sizes)],
            "constant": constants.get(spec.name),
        }
        for spec in model.signature.inputs
    ]
    beside = (file.name for file in files_in(model.path.parent) if file != model.path)
    return {
        "format": model.format,
        "runtime": f"{libraries.PACKAGES[model.format]}@{libraries.version(model.format)}",
        "file": model.path.name,
        "weights": [name for name in beside if name.startswith(model.path.name)],
        "inputs": inputs,
        "outputs": [spec.model_dump(mode="json") for spec in model.signature.outputs],
        "picture": pixels and pixels.model_dump(mode="json"),
        "labels": list(labels),
    }
