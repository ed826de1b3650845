"""A headless browser as the runtime: ONNX in onnxruntime-web, and LiteRT in LiteRT.js."""

from dataclasses import replace

from gatecast_stages.browser.program import fingerprint
from gatecast_stages.litert import FORMAT as LITERT
from gatecast_stages.onnx import FORMAT as ONNX
from gatecast_stages.options.browser import Browser, Choice
from gatecast_stages.options.runtime import Runtime, Setup

_RUNNERS = {ONNX.runner: "onnx:OnnxWebRunner", LITERT.runner: "litert:LiteRtWebRunner"}
_NO_SLOWER = 1.03
"""No model for the web may be slower than float, as far as a timing can tell."""


def _in_a_browser(setup: Setup, browser: Browser) -> Setup:
    return replace(
        setup,
        runner=f"{__name__}.{_RUNNERS[setup.runner]}",
        location="the browser",
        fingerprint=lambda: fingerprint(browser.path),
        steady=True,
    )


DECLARATIONS = (
    Runtime(
        "browser", (ONNX.name, LITERT.name), Choice,
        "ONNX and LiteRT models: true, or a browser's path, to time and run them in it.",
        _in_a_browser, max_quantized_ratio=_NO_SLOWER,
    ),
)  # fmt: skip
