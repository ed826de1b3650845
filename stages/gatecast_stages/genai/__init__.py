"""Models that generate token by token, as folders that onnxruntime-genai loads."""

from gatecast_stages.genai.options import LowBitOptions
from gatecast_stages.genai.usage import USAGE
from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.stage import Format, Lock, Source, Stage, Target

_HERE = __name__
_LAST, _OPTIONAL = ("verify", "package"), ("package",)
_QUANTIZED = {"int8": "8-bit weights", "int4": "4-bit weights, and 8 bits in sensitive layers"}

DECLARATIONS = (
    Lock("genai"),
    Format(
        name="genai",
        filename="model",
        toolchain="genai",
        describe=f"{_HERE}.folder:describe",
        runner=f"{_HERE}.runner:GenaiRunner",
        title="onnxruntime-genai",
        usage=USAGE,
        prepare=f"{_HERE}.samples:prepare",
        layer_errors=f"{_HERE}.layer_errors:measure",
    ),
    Format(
        name="transformers",
        filename="model.json",
        toolchain="genai",
        describe=f"{_HERE}.pretrained:describe",
        runner=f"{_HERE}.pretrained:TransformersRunner",
        title="PyTorch",
        from_code=True,
        prepare=f"{_HERE}.samples:prepare",
    ),
    Source(
        "genai",
        "genai",
        "genai",
        f"{_HERE}.source:load",
        marker="genai_config.json",
        keys=(),
        title="onnxruntime-genai folders",
    ),
    Source(
        "hf-generator",
        "transformers",
        "genai",
        f"{_HERE}.building:load",
        prefix="hf:",
        marker="config.json",
        keys=(),
        title="whole models that generate",
        argument="REPO",
    ),
    Stage("export", "transformers", "genai", "genai", f"{_HERE}.building:export", via="builder"),
    Stage(
        "quantize",
        "genai",
        "genai",
        "genai",
        f"{_HERE}.quantize:run",
        LowBitOptions,
        "calibrated",
        needs_float=True,
    ),
    OutputKind("tokens", f"{_HERE}.tokens:Tokens"),
    Target(
        "genai",
        "A float language model or Whisper with its cache, for onnxruntime-genai.",
        "genai",
        _LAST,
        _OPTIONAL,
    ),
    *(
        Target(
            f"genai-{weights}",
            f"A model that generates, with {result}, rounded for the calibration data.",
            "genai",
            ({"quantize": {"weights": weights}}, *_LAST),
            _OPTIONAL,
            with_8_bits="genai-int8" if weights == "int4" else None,
        )
        for weights, result in _QUANTIZED.items()
    ),
)
