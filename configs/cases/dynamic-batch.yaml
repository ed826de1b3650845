# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A free batch that stalls the TensorFlow 2.5 inside Essentia. See docs/cases.md.
# First run `python configs/cases/prepare.py dynamic-batch`.
model: python:audio_models.py:efficientnet
inputs:
  melspectrogram: {shape: [batch, 1, 128, 96]}
stages:
  - export: {to: onnx, opset: 11}
  - optimize
  - convert: {to: saved-model, via: onnx-tf}
  - verify
  - package
gate:
  runtime: {libtensorflow: ../../.demo/cases/libtensorflow.so}
