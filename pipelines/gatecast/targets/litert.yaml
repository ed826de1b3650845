# A float LiteRT model.
format: litert
stages:
  - optimize
  - verify
