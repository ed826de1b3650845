"""Writes quantized ONNX models."""
