# LiteRT with float16 weights: half the size.
format: litert
stages:
  - optimize
  - adapt
  - quantize: {mode: float16}
  - verify
  - package
optional: [adapt, package]
