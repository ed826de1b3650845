# A float LiteRT model.
format: litert
stages:
  - optimize
  - adapt
  - verify
optional: [adapt]
