"""The options of a rewrite that measures its own choices."""

from gatecast_stages.options import RewriteOptions


class TimedOptions(RewriteOptions):
    """Apply the exact rewrites that make a sample run faster in the gate's runtime."""

    @property
    def reads_data(self) -> bool:
        return True
