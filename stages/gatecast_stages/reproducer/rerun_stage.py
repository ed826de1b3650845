"""Puts the model in before/ through the tool that case.json names, by its plain public call.

It applies none of the build's preparation, ranges or repairs, so a crash that it repeats is
the tool's own. Only conversions and LiteRT's dynamic quantization have such a tool.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute().parent

Json = dict[str, Any]
Tool = Callable[[str, Json], None]
"""Takes the model's path and the case, and writes into the working directory."""


def tflite_converter(source: str, case: Json) -> None:
    import tensorflow as tf

    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(source).convert())


def tf2onnx(source: str, case: Json) -> None:
    flag = "--tflite" if source.endswith(".tflite") else "--saved-model"
    options = ["--opset", str(case["stage"]["options"]["opset"]), "--output", "model.onnx"]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", flag, source, *options], check=True)


def onnx_tf(source: str, case: Json) -> None:
    import onnx
    from onnx_tf.backend import prepare

    prepare(onnx.load(source)).export_graph("saved_model")


def litert_dynamic(source: str, case: Json) -> None:
    from ai_edge_quantizer import Quantizer, recipe

    quantizer = Quantizer(source, recipe.dynamic_wi8_afp32())
    Path("model.tflite").write_bytes(quantizer.quantize().quantized_model)


TOOLS: dict[str, Tool] = {
    "tflite-converter": tflite_converter,
    "tf2onnx": tf2onnx,
    "onnx-tf": onnx_tf,
    "litert dynamic": litert_dynamic,
}


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    case = json.loads((HERE / "case.json").read_text("utf-8"))
    print(f"Reported: {case['cause']}", flush=True)
    (HERE / "rerun").mkdir(exist_ok=True)
    os.chdir(HERE / "rerun")
    TOOLS[case["stage"]["tool"]](str(HERE / case["models"]["before"]["path"]), case)
    print("The tool ran, and its model is in rerun/")


if __name__ == "__main__":
    main()
