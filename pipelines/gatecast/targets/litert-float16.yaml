# LiteRT with float16 weights: half the size.
format: litert
stages:
  - optimize
  - quantize: {mode: float16}
  - verify
