"""Wins back the accuracy that static int8 loses. Written once, on `Graph` and `Editor`."""
