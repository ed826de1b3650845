"""The process that runs in a toolchain, and answers the orchestrator's calls."""
