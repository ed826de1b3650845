"""The process that runs in a toolchain, and answers the orchestrator's calls."""

TOOLCHAINS = "GATECAST_TOOLCHAINS"
"""The environment variable that tells a worker where the toolchains are."""
