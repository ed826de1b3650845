"""The values that the orchestrator and its workers send each other. They need no numpy."""
