# LiteRT with int8 or int4 weights and float arithmetic: smaller, and seldom faster.
format: litert
stages:
  - optimize
  - adapt
  - quantize: {mode: weight-only}
  - verify
optional: [adapt]
