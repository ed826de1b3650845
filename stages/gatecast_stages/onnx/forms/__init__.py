"""Other ways to write a layer, which are faster on some kernels and slower on others."""
