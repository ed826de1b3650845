"""TensorFlow."""

DECLARATIONS = ()
