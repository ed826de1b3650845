"""Names the files of the web runtimes, which the `browser` toolchain holds."""

import hashlib
import json
from functools import cache
from pathlib import Path

NAME = "browser"
PAGE = Path(__file__).with_name("page")
LOCK = Path(__file__).with_name("npm") / "package-lock.json"

PACKAGES = {"onnx": "onnxruntime-web", "litert": "@litertjs/core"}
TITLES = {"onnx": "onnxruntime-web", "litert": "LiteRT.js"}

_ORT, _LITERT = "onnxruntime-web/dist/ort", "@litertjs/core"


def _builds(*names: str) -> dict[str, str]:
    files = (f"litert_wasm_{name}internal.{end}" for name in names for end in ("js", "wasm"))
    return {file: f"{_LITERT}/wasm/{file}" for file in files}


_LITERT_JS = {
    "litert.js": f"{_LITERT}/dist/index.js",
    "litert-wasm-utils.js": "@litertjs/wasm-utils/dist/index.js",
}
FILES = {
    ("onnx", "wasm"): {
        "ort.js": f"{_ORT}.wasm.bundle.min.mjs",
        "ort-wasm-simd-threaded.wasm": f"{_ORT}-wasm-simd-threaded.wasm",
    },
    ("onnx", "webgpu"): {
        "ort-webgpu.js": f"{_ORT}.webgpu.bundle.min.mjs",
        "ort-wasm-simd-threaded.asyncify.wasm": f"{_ORT}-wasm-simd-threaded.asyncify.wasm",
    },
    ("litert", "wasm"): _LITERT_JS | _builds("", "compat_", "threaded_"),
    ("litert", "webgpu"): _LITERT_JS | _builds("", "compat_"),
}
"""For each format and backend, the files under `lib/`, and where each is in its npm package.
Modules end in `.js`, since some servers give `.mjs` a type that browsers refuse to run."""

IMPORTS = {'"@litertjs/wasm-utils"': '"./litert-wasm-utils.js"'}
"""The imports that are rewritten at install, so that no page needs an import map."""


@cache
def digest() -> str:
    return hashlib.sha256(LOCK.read_bytes() + repr((FILES, IMPORTS)).encode()).hexdigest()


def folder_in(toolchains: Path) -> Path:
    return toolchains / f"{NAME}-{digest()[:12]}"


def version(format: str) -> str:
    """Gives the pinned version of the package that runs a format."""
    pinned = json.loads(LOCK.read_text())["packages"]
    return str(pinned[f"node_modules/{PACKAGES[format]}"]["version"])
