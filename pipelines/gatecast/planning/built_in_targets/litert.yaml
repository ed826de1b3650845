# A float LiteRT model.
format: litert
stages:
  - optimize
  - adapt
  - verify
  - package
optional: [adapt, package]
