"""Scripts that are copied into a bug report's folder. gatecast never imports them."""
