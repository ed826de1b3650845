# A float ONNX model.
format: onnx
stages:
  - optimize
  - adapt
  - verify
optional: [adapt]
