"""The gate. `measure` runs the two models, and the rest is pure logic over what it saw."""
