# ONNX with int8 weights and activations, whose ranges come from calibration.
format: onnx
stages:
  - optimize
  - adapt
  - calibrate
  - quantize: {mode: static}
  - verify
  - package
optional: [adapt, package]
