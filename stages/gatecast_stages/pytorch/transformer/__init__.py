"""Models of the transformers library: where they are, what they take, and how they pool."""
