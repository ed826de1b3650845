"""The kinds of TensorFlow file that a config can name. Each becomes a SavedModel in the store."""
