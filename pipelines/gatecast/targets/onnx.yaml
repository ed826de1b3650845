# A float ONNX model.
format: onnx
stages:
  - optimize
  - verify
