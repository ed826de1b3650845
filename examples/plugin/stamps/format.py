"""ONNX Runtime's own file format, for `stages: [{convert: {to: ort}}, verify]`."""

from gatecast_stages.stage import Format, Stage, Usage

USAGE = Usage(
    requirement="onnxruntime",
    imports="import onnxruntime",
    run="outputs = onnxruntime.InferenceSession(path).run(names, inputs)",
)
DECLARATIONS = (
    Format(
        "ort", "model.ort", "runtimes", "stamps.ort:describe", "stamps.ort:OrtRunner", usage=USAGE
    ),
    Stage("convert", "onnx", "ort", "runtimes", "stamps.ort:convert", via="onnxruntime"),
)
