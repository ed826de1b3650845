"""Identities that leave any runtime less to compute. `optimize` applies them all."""
