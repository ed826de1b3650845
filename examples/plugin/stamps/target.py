"""A quantizer and its target, for `targets: [{ort-small: {reduce_range: false}}]`.

The quantizer cannot read an `.ort` file, so it starts again from the ONNX source.
"""

from gatecast_stages.options import Options
from gatecast_stages.stage import Stage, Target


class ShrinkOptions(Options):
    """Store an ORT model's weights in 8 bits."""

    reduce_range: bool = True


def shrink(job):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    from stamps.ort import save

    source, small = job.sides["source"] / "model.onnx", job.scratch / "small.onnx"
    reduce_range = job.options.reduce_range
    quantize_dynamic(source, small, weight_type=QuantType.QUInt8, reduce_range=reduce_range)
    save(small, job.destination)


RUN = f"{__name__}:shrink"
DECLARATIONS = (
    Stage("shrink", "ort", "ort", "runtimes", RUN, ShrinkOptions, lossy=True, from_source="onnx"),
    Target("ort-small", "ORT with 8-bit weights.", "ort", ("shrink", "verify", "package")),
)
