"""Each command imports what it needs when it is called, which keeps `--help` quick."""
