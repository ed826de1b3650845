"""Changes a model's interface."""

DECLARATIONS = ()
