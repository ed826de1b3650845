"""Runs one stage inside a worker's child."""

import shutil
import time
from pathlib import Path
from typing import Any

from gatecast_stages.artifact import Artifact, Description
from gatecast_stages.catalog import resolve
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import Place
from gatecast_stages.stage import Job, Product, Receipt
from gatecast_stages.user_code.reads import variables_read
from gatecast_stages.worker.server import report_progress


def run_stage(
    run: str,
    options_type: str,
    options: dict[str, Any],
    destination: Path,
    scratch: Path,
    model: Artifact | None,
    feed: Feed | None,
    sides: dict[str, Path],
    place: Place | None = None,
    marks: Path | None = None,
) -> Receipt:
    function = resolve(run)
    parsed = resolve(options_type).model_validate(options)
    job = Job(
        parsed, destination, scratch, report_progress, model, feed, sides, place=place, marks=marks
    )
    start = time.perf_counter()
    product = function(job) or Product()
    seconds = time.perf_counter() - start
    _copy_links(destination.parent)
    reads, variables = sorted(job.reads), sorted(variables_read)
    return Receipt(product=product, seconds=seconds, reads=reads, variables=variables)


def describe(reader: str, path: Path) -> Description:
    description: Description = resolve(reader)(path)
    return description


def _copy_links(folder: Path) -> None:
    """Replaces links by copies, since what one points to may change, or go with the scratch."""
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        target = link.resolve()
        link.unlink()
        (shutil.copytree if target.is_dir() else shutil.copyfile)(target, link)
