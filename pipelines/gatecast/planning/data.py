"""Finds a config's data while planning, so that a wrong path costs no install and no run."""

from gatecast.config.project import Project
from gatecast.planning.sources import check_function, missing
from gatecast_stages.errors import InputError
from gatecast_stages.samples.listing import Listing, list_data

GENERATOR = "python:"


def listing_for(project: Project, role: str) -> Listing | None:
    """`role` is `calibration` or `evaluation`."""
    if not (written := getattr(project.config.data, role)):
        return None
    for key in ("classes", "processor"):
        path = getattr(project.config.data, key)
        if path and not path.startswith("hf:") and not project.path(path).exists():
            raise project.document.error(("data", key), missing(project.path(path)))
    if written.startswith(GENERATOR):
        check_function(project, written.removeprefix(GENERATOR).strip(), ("data", role))
        return Listing("generator", [])
    try:
        return list_data(project.path(written), labels=role == "evaluation")
    except InputError as error:
        raise project.document.error(("data", role), str(error)) from None
