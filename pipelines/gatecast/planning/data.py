"""Finds a config's data while planning, so that a wrong path costs no install and no run."""

from collections.abc import Iterable

from gatecast.config.project import Project, missing
from gatecast.planning.sources import check_function
from gatecast.steps import Chain
from gatecast_stages.errors import InputError, check_utf8
from gatecast_stages.messages.metrics import TruthKind, metric_named
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.samples.evaluation import list_evaluation
from gatecast_stages.samples.listing import Listing, list_data
from gatecast_stages.samples.text import read_text
from gatecast_stages.samples.truth.alphabet import read_alphabet

GENERATOR = "python:"
_OF_ARRAYS = ("arrays", "generator")


def listing_for(project: Project, role: str, wanted: TruthKind | None = None) -> Listing | None:
    """Lists the config's `calibration` or `evaluation` data, as `role` says."""
    data = project.config.data
    if not (written := getattr(data, role)):
        return None
    if written.startswith(GENERATOR):
        check_function(project, written.removeprefix(GENERATOR).strip(), ("data", role))
        return Listing("generator", [])
    with project.at("data", role):
        check_utf8("the data", written)
        if role == "calibration":
            return list_data(project.path(written))
        truth = project.path(data.truth) if data.truth else None
        return list_evaluation(project.path(written), truth, wanted)


def evaluation_for(project: Project, chains: Iterable[Chain]) -> Listing | None:
    """Lists the evaluation data, which must have the labels that the named metrics need."""
    options = (step.options for chain in chains for step in chain.steps)
    verifies = [one for one in options if isinstance(one, VerifyOptions)]
    named = {one.metric: metric_named(one.metric) for one in verifies if one.metric}
    wanted = next((metric.truth for metric in named.values() if metric.truth), None)
    listing, data = listing_for(project, "evaluation", wanted), project.config.data
    found = listing.truth.kind if listing and listing.truth else None
    with project.at("data", "truth" if data.truth else "evaluation"):
        if not found and (data.truth or data.alphabet):
            needs = "truth needs pictures" if data.truth else "alphabet needs transcripts"
            raise InputError(f"data.{needs} in `data.evaluation`")
        if not listing and any(one.decode for one in verifies):
            raise InputError("verify.decode needs `data.evaluation`")
        for name, metric in named.items():
            in_arrays = metric.truth == "numbers" and listing and listing.kind in _OF_ARRAYS
            if metric.reader and not (listing and (metric.truth in (None, found) or in_arrays)):
                has = f", which has {found}" if found else ""
                raise InputError(f"{name} needs {metric.truth or 'text'} in `data.evaluation`{has}")
    return listing


def check_other_files(project: Project) -> None:
    data = project.config.data
    with project.at("data", "classes"):
        if data.classes:
            read_text(project.file(data.classes))
    with project.at("data", "truth"):
        if data.truth and not project.path(data.truth).exists():
            raise InputError(missing(project.path(data.truth)))
    with project.at("data", "alphabet"):
        if data.alphabet:
            read_alphabet(project.file(data.alphabet))
    with project.at("data", "processor"):
        folder = data.processor and not data.processor.startswith("hf:")
        if folder and not (path := project.path(str(data.processor))).exists():
            raise InputError(missing(path))
