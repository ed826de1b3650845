"""An example of each thing that a plugin can add. docs/extending.md explains them."""
