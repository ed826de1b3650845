"""Where a PyTorch module comes from. Each file can `load` one, and `rebuild` it later."""
