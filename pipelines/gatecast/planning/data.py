"""Finds a config's data while planning, so that a wrong path costs no install and no run."""

from gatecast.config.project import Project, missing
from gatecast.planning.sources import check_function
from gatecast_stages.errors import InputError, check_utf8
from gatecast_stages.samples.listing import Listing, list_data
from gatecast_stages.samples.text import read_text

GENERATOR = "python:"


def listing_for(project: Project, role: str) -> Listing | None:
    """Lists the config's `calibration` or `evaluation` data, as `role` says."""
    if not (written := getattr(project.config.data, role)):
        return None
    if written.startswith(GENERATOR):
        check_function(project, written.removeprefix(GENERATOR).strip(), ("data", role))
        return Listing("generator", [])
    with project.at("data", role):
        check_utf8("the data", written)
        return list_data(project.path(written), labels=role == "evaluation")


def check_other_files(project: Project) -> None:
    data = project.config.data
    with project.at("data", "classes"):
        if data.classes:
            read_text(project.file(data.classes))
    with project.at("data", "processor"):
        folder = data.processor and not data.processor.startswith("hf:")
        if folder and not (path := project.path(str(data.processor))).exists():
            raise InputError(missing(path))
