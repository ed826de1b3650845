"""Takes one chain of steps to a verdict: each stage, its gate, and the repairs."""
