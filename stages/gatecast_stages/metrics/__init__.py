"""What `fidelity` measures beyond the closeness of whole tensors."""
