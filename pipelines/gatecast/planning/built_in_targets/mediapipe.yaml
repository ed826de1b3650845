# A float image classifier or embedder for MediaPipe Tasks, with its metadata and labels inside.
format: litert
stages:
  - optimize
  - adapt: {layout: nhwc, fold_normalisation: true}
  - metadata
  - verify
  - package
