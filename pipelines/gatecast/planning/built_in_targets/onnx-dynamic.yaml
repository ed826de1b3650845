# ONNX with int8 weights. Activations are quantized at run time, so no data is needed.
format: onnx
stages:
  - optimize
  - adapt
  - quantize: {mode: dynamic}
  - verify
  - package
optional: [adapt, package]
