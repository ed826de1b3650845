"""One module for each thing that a user asks for: `run`, `compare` and `init`."""
