"""A nightly build's schedule, checked by the rules of Prefect, which will run it."""

from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import Annotated, Any

from pydantic import AfterValidator

from gatecast_stages.frozen import Frozen


def checked_cron(line: str) -> str:
    fields = line.upper().split()
    try:
        if len(fields) != 5:
            raise ValueError("it needs five fields")
        if any(field[0] in "RH" for field in fields):
            raise ValueError("it asks for a random time")
        if parser := _cron_parser():
            parser(line, datetime.now()).get_next()  # The 31st of February parses.
    except ValueError as error:
        raise ValueError(
            f'"{line}" is no cron line that Prefect can run: {str(error).rstrip(".")}. For 02:00 '
            'daily, write "0 2 * * *", and for the last Friday of each month, "0 2 * * L5"'
        ) from None
    return line


@cache
def _cron_parser() -> Any:
    """Loads Prefect's own copy of croniter by its file, since importing Prefect takes a second.

    With a Prefect that keeps it elsewhere, a line is checked only as it is deployed.
    """
    prefect = find_spec("prefect")
    file = Path(str(prefect and prefect.origin)).parent / "_vendor/croniter/croniter.py"
    return run_path(str(file))["croniter"] if file.is_file() else None


def checked_timezone(name: str) -> str:
    from zoneinfo import available_timezones

    if name == "localtime" or name not in available_timezones():
        raise ValueError(f'unknown time zone "{name}". Write it as in Europe/Berlin')
    return name


class Schedule(Frozen):
    cron: Annotated[str, AfterValidator(checked_cron)]
    """Minute, hour, day of the month, month and day of the week. Where both kinds of day are given,
    either one starts a build. `L5` is the last Friday of a month."""
    timezone: Annotated[str, AfterValidator(checked_timezone)] = "UTC"
    """An IANA name, such as Europe/Berlin."""
