"""ONNX to SavedModel, in the onnx-tf toolchain, which has TensorFlow 2.14 and no onnx-ir."""
