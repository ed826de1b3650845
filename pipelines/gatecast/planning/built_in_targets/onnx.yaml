# A float ONNX model.
format: onnx
stages:
  - optimize
  - adapt
  - verify
  - package
optional: [adapt, package]
