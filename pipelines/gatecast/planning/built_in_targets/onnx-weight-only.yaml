# ONNX with int8 or int4 weights and float arithmetic: smaller, and seldom faster.
format: onnx
stages:
  - optimize
  - adapt
  - quantize: {mode: weight-only}
  - verify
  - package
optional: [adapt, package]
