"""The `python` stage, for formats whose model is a file or folder that users can open."""

import shutil
from pathlib import Path

from gatecast_stages.errors import StageError
from gatecast_stages.options import PythonOptions
from gatecast_stages.stage import Job
from gatecast_stages.user_code.loading import load_function
from gatecast_stages.user_code.reads import recording_reads


def run(job: Job[PythonOptions]) -> None:
    # A copy, so that a function which edits its source in place cannot damage the store.
    folder = shutil.copytree(job.model.path.parent, job.scratch / "source")
    call_edit(job, folder / job.model.path.name, job.destination)


def call_edit(job: Job[PythonOptions], source: Path, destination: Path) -> None:
    with recording_reads(job.reads, ignore=(job.scratch, job.destination.parent)):
        load_function(job.options.call)(source, destination)
    if not destination.exists():
        raise StageError(
            f"{job.options.call} wrote no model. It must save one to its second argument"
        )
