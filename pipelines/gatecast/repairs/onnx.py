"""Keeps a quantized ONNX model on ONNX Runtime's fast kernels."""

from gatecast.repairs.repair import Repair, inserting_rewrite, keeping_float, quantizes

REPAIRS = (
    Repair(
        name="mean-as-pool",
        reason="GlobalAveragePool has an int8 kernel, and ReduceMean has none",
        fits=quantizes("onnx", "static"),
        foreseen=lambda model: "ReduceMean" in model.ops,
        change=inserting_rewrite("mean-as-pool"),
    ),
    Repair(
        name="keep-convolutions-float",
        reason="a dynamically quantized convolution becomes ConvInteger, far slower than float",
        fits=quantizes("onnx", "dynamic"),
        foreseen=lambda model: "Conv" in model.ops,
        change=keeping_float("conv", "depthwise"),
    ),
)
