"""The options of a rewrite that measures its own choices."""

from gatecast_stages.options import SampledOptions


class TimedOptions(SampledOptions):
    """Apply the exact rewrites that make a sample run faster in the gate's runtime."""
