# yaml-language-server: $schema=../../docs/gatecast.schema.json
# onnx-tf splits each depthwise Conv1d into one convolution per channel. See docs/cases.md.
model: python:audio_models.py:separable
inputs:
  features: {shape: [batch, 192, 200]}
stages:   # Spelled out, so that `convert` is held against the ONNX model, which has a profile.
  - export: {to: onnx}
  - convert: {to: saved-model, via: onnx-tf}
  - verify
