# ONNX with float16 weights: half the size.
format: onnx
stages:
  - optimize
  - adapt
  - quantize: {mode: float16}
  - verify
  - package
optional: [adapt, package]
