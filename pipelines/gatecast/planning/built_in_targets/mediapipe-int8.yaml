# An int8 image classifier or embedder for MediaPipe Tasks, which takes a picture's own bytes.
format: litert
stages:
  - optimize
  - adapt: {layout: nhwc, fold_normalisation: true}
  - calibrate
  - quantize: {mode: static, io: uint8}
  - metadata
  - verify
  - package
