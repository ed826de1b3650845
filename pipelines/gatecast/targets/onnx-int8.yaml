# ONNX with int8 weights and activations, whose ranges come from calibration.
format: onnx
stages:
  - optimize
  - calibrate
  - quantize: {mode: static}
  - verify
