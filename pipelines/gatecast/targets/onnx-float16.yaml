# ONNX with float16 weights: half the size.
format: onnx
stages:
  - optimize
  - quantize: {mode: float16}
  - verify
