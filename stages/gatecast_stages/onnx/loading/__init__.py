"""What `load` does to an ONNX model as its maker published it."""
