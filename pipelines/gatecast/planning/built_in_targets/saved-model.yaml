# A float TensorFlow SavedModel.
format: saved-model
stages:
  - verify
  - package
optional: [package]
