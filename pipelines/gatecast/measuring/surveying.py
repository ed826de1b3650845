"""Finds the sizes to measure at: those of the data, and a second that the source accepts."""

from gatecast.config.gate_settings import GateSettings
from gatecast.gate.sizes import Dims, second_size, sizes_for
from gatecast.measuring.model_process import Subject, SubjectError
from gatecast.measuring.run_gate import subject_of
from gatecast.storage.code_keys import builders_of, digest_code
from gatecast.system.hashing import digest_of
from gatecast.system.quiet_lock import working
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named
from gatecast_stages.messages.feed import Feed, Survey

_READER = "gatecast_stages.samples.survey"


def survey_of(workspace: Workspace, source: Artifact, feed: Feed, gate: GateSettings) -> Survey:
    """Runs the source at those sizes, or finds the answer in the store."""
    if source.workload:
        return Survey(sizes=source.workload.sizes)
    free = set(source.signature.free_dims)
    if feed.path:
        needed = bool(free) or any(spec.is_one_integer for spec in feed.inputs)
    else:  # A model that is code has run at two sizes as it was loaded.
        needed = bool(free - gate.dims.keys()) and not format_named(source.format).from_code
    if not needed:
        return Survey()
    subject = subject_of(workspace, source, gate, workspace.log("data"))
    code = digest_code([__name__, _READER, *builders_of(source.format)])
    given = {} if feed.path else gate.dims
    key = digest_of(source.identity, subject.where.identity, feed.identity, given, code)
    if workspace.reuse and (stored := workspace.store.read("surveys", key, Survey)):
        return stored
    workspace.ready_worker(subject.where.toolchain, subject.where.modules)
    with (
        workspace.ledger.charging("gates"),
        working(workspace.monitor.note, gate.time_limit),
        subject,
    ):
        subject.spawn()
        usual = sizes_for(source.signature, given)
        survey = subject.survey(feed) if feed.path else Survey(sizes=(usual[0], usual[-1]))
        first, largest = survey.sizes
        trials = _Trials(subject, feed.model_copy(update={"survey": survey}))
        second = second_size(first, largest, trials.accepts) if free else first
        if free and second == first and not trials.accepts(first):
            return survey.model_copy(update={"sizes": (first,)})  # The gate will say what is wrong.
    survey = survey.model_copy(update={"sizes": (first, second)})
    workspace.remember("surveys", key, survey)
    return survey


class _Trials:
    """Calls the source at one size after another. A refusal may have ended its process."""

    def __init__(self, source: Subject, feed: Feed) -> None:
        self._source, self._feed = source, feed
        self._loaded = self._refused = False

    def accepts(self, dims: Dims) -> bool:
        source, feed = self._source, self._feed.model_copy(update={"dims": dims})
        if self._refused:
            source.spawn()
        try:
            source.resize(feed, dims) if self._loaded else source.load(1, feed, dims)
            self._loaded = source.gives_values()
        except SubjectError:
            self._loaded = False
        self._refused = not self._loaded
        return self._loaded
