"""`gatecast.run`, for Python callers."""

from collections.abc import Sequence
from pathlib import Path

from gatecast.monitor import Monitor
from gatecast.planning.load import load
from gatecast.planning.plan import Plan
from gatecast.result import Result
from gatecast.workflows.run import run_plan
from gatecast_stages.errors import InputError


def run(
    config: str | Path | Plan,
    out: str | Path = "artifacts",
    *,
    targets: Sequence[str] | None = None,
    data: str | Path | None = None,
    evaluation: str | Path | None = None,
    image: str | None = None,
    overrides: Sequence[str] = (),
    cache: bool = True,
    refresh: bool = False,
    nightly: bool = False,
    monitor: Monitor | None = None,
) -> Result:
    """Build the targets of a config, of a bare model, or of a plan from `load`.

    A config that cannot work raises `InputError`. All else that goes wrong is in the result.
    A nightly run takes its timings afresh, retries what broke, and rejects a regression.
    """
    if not isinstance(config, Plan):
        config = load(config, overrides, targets, data=data, evaluation=evaluation, image=image)
    elif overrides or targets or data or evaluation or image:
        raise InputError("a plan is already checked. Give the overrides and the rest to `load`")
    return run_plan(config, out, monitor or Monitor(), cache, refresh, nightly)
