# LiteRT with int8 weights and activations, whose ranges come from calibration.
format: litert
stages:
  - optimize
  - adapt
  - calibrate
  - quantize: {mode: static}
  - verify
  - package
optional: [adapt, package]
