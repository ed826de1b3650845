"""A config file: its YAML, its keys, and the overrides from the command line."""
