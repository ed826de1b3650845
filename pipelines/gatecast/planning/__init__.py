"""From a config to one chain of steps per target. Nothing is installed or run."""
