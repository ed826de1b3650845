"""Stores an ONNX model's matrices in 4 or 8 bits, for ONNX Runtime's low-bit kernels.

ONNX Runtime has a GPTQ of its own, which does not serve. It runs the whole model again for each
layer, has kernels for 4 bits alone, and rounds its result a second time to other steps. Libraries
that do this well work on PyTorch modules, and not on the graph that is shipped.
"""
