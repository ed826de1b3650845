"""Joins a config's data with the source model's inputs and preprocessing."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from gatecast.engine.preparing import Preparer
from gatecast.engine.state import keeps_state, likely_state, state_places
from gatecast.measuring.surveying import survey_of
from gatecast.planning.plan import Plan
from gatecast.planning.scaling import (
    VERDICT,
    name_of_scaling,
    rests_on_scaling,
    takes_float_pictures,
    unstated_scaling,
)
from gatecast.steps import Chain, Step
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import PROCESSOR, Artifact, ImageSteps, PictureProcessor, Traits
from gatecast_stages.errors import GatecastError
from gatecast_stages.messages.feed import Feed, Survey
from gatecast_stages.options import Options
from gatecast_stages.options.package import Labelled, MetadataOptions
from gatecast_stages.options.precision import PrecisionOptions
from gatecast_stages.options.samples import TrialOptions
from gatecast_stages.samples.class_names import class_count, read_class_names
from gatecast_stages.samples.labels import check_count
from gatecast_stages.samples.listing import Listing
from gatecast_stages.samples.truth.alphabet import read_alphabet

_TRY_SCALINGS = "gatecast_stages.calibration.likely_scaling:run"
_HINT_SECONDS = 4
_UNROLL = "gatecast_stages.calibration.unrolling:run"


def _labels_the_output(chain: Chain) -> bool:
    """Whether `data.classes` is published with the model. A package follows `metadata` in that."""
    options = next((s.options for s in chain.steps if isinstance(s.options, Labelled)), None)
    embedder = isinstance(options, MetadataOptions) and options.task == "image-embedder"
    return options is not None and not options.labels and not embedder


class Feeds:
    def __init__(self, plan: Plan, workspace: Workspace, source: Artifact, traits: Traits) -> None:
        self._workspace = workspace
        self._plan, self._source, self._traits = plan, source, traits
        self._data = plan.project.config.data
        self.class_names = self._read_class_names() if self._data.classes else traits.classes
        self._preparer = Preparer(
            plan, workspace, source, traits, self.class_names, self.picture_processor
        )
        self.require_scaling(rests_on_scaling(plan, source.quantized))

    def read_by(self, step: Step) -> Feed | None:
        """Gives a step its data. Only one that embeds class names gets them, lest others rerun."""
        if not step.options.reads_data:
            return None
        if isinstance(step.options, PrecisionOptions) and self._plan.has_pictures:
            self.require_scaling(VERDICT)  # A repair made the step lossy, after the plan's check.
        names = self.class_names if isinstance(step.options, Labelled) else ()
        return self.calibration.model_copy(update={"class_names": names})

    @cached_property
    def calibration(self) -> Feed:
        """The calibration data, or generated inputs where the config has none."""
        return self._surveyed(self._calibration)

    @cached_property
    def evaluation(self) -> Feed | None:
        return self._evaluation and self._surveyed(self._evaluation)

    @cached_property
    def _calibration(self) -> Feed:
        feed = self._feed(self._plan.calibration, self._data.calibration)
        if self._presumed_state:
            state = state_places(self._source.signature, self._presumed_state)
            return feed.model_copy(update={"streams": True, "state": state, "presumed": True})
        if not (feed.state and feed.path and self._plan.calibration):
            return feed
        record = self._preparer.run_source(_UNROLL, Options(), feed)
        return self._preparer.stored(feed, record, set(), self._plan.calibration)

    @cached_property
    def state(self) -> dict[int, int]:
        """The places of the outputs that are fed back, each with the place of its input."""
        project = self._plan.project
        pairs = project.config.state if isinstance(project.config.state, dict) else {}
        with project.at("state"):
            return state_places(self._source.signature, self._traits.state | pairs)

    @cached_property
    def _presumed_state(self) -> dict[str, str]:
        """The pairs that look like a state, where a quantization is judged and nobody has said.

        A model can be right on every single call, and wrong once its errors pile up.
        """
        plan, signature = self._plan, self._source.signature
        lossy = self._source.quantized or any(s.mode for s in plan.steps)
        recorded = plan.calibration and plan.calibration.kind in ("arrays", "generator")
        said = self.streams or "state" in plan.project.config.model_fields_set
        if said or not (lossy and recorded and signature.outputs[1:]):
            return {}
        floats = {spec.name for spec in signature.inputs if "float" in spec.dtype}
        return {output: fed for output, fed in likely_state(signature).items() if fed in floats}

    @property
    def streams(self) -> bool:
        return bool(self._plan.project.config.state or self.state) or keeps_state(self._source)

    @cached_property
    def _evaluation(self) -> Feed | None:
        if not (listing := self._plan.evaluation):
            return None
        if listing.truth:
            feed = self._feed(listing, self._data.evaluation, labelled=bool(self._source.workload))
            return self._preparer.with_truth(feed, listing.truth, self.alphabet)
        if self._source.workload:
            return self._feed(listing, self._data.evaluation)
        # Folders are only classes to a model that may have some.
        labelled = not (listing.by_folder and self._traits.classifier is False)
        return self._feed(listing, self._data.evaluation, labelled)

    @cached_property
    def _survey(self) -> tuple[Feed, Survey]:
        """Surveys one set of samples, which gives the sizes for every gate."""
        feed = (not self._calibration.path and self._evaluation) or self._calibration
        return feed, survey_of(self._workspace, self._source, feed, self._plan.project.config.gate)

    def _surveyed(self, feed: Feed) -> Feed:
        surveyed, survey = self._survey
        survey = survey if feed is surveyed else survey.model_copy(update={"example": 0})
        said = {"classifier": self._traits.classifier, "kinds": self._traits.kinds}
        return feed.model_copy(update={**said, "survey": survey})

    @cached_property
    def image(self) -> ImageSteps:
        given = self._data.image.steps if self._data.image else ImageSteps()
        if given.fit:  # A hub model's `resize` leaves a margin for its own way of cropping.
            given = ImageSteps(resize=None).overlaid(given)
        return (self._traits.image or ImageSteps()).overlaid(given)

    @property
    def picture_processor(self) -> PictureProcessor | None:
        """The model's own processor, where our steps differ from it and the config gives none."""
        return None if self._data.image else self._traits.picture_processor

    @property
    def tokenizer(self) -> Path | None:
        """The folder of the tokenizer that texts go through: the config's, or the model's own."""
        if self._data.processor:
            feeds = (self._calibration, self._evaluation)
            folders = (feed.path / PROCESSOR for feed in feeds if feed and feed.path)
            return next(filter(Path.is_dir, folders), None)
        return self._source.path.with_name(PROCESSOR) if self._traits.processor == "text" else None

    @property
    def alphabet(self) -> tuple[str, ...]:
        named = self._data.alphabet
        return read_alphabet(self._plan.project.path(named)) if named else ()

    @property
    def lacks_scaling(self) -> bool:
        """Whether the model may take float pictures, and nobody has said how they are scaled."""
        return not (self._traits.image or self._data.states_scaling) and self._takes_float_pictures

    def require_scaling(self, what: str | None) -> None:
        """Stop if `what` would rest on a guess of the scaling, or on a default that looks wrong."""
        if what and (self.lacks_scaling or self._default_scaling):
            likely = self._likely_scalings()
            if self.lacks_scaling or (likely and self._default_scaling not in likely):
                raise unstated_scaling(what, likely)

    @property
    def _takes_float_pictures(self) -> bool:
        inputs = [(spec.dtype, spec.shape) for spec in self._source.signature.inputs]
        return takes_float_pictures(inputs) and not self._source.workload

    @property
    def _default_scaling(self) -> str | None:
        """The scaling in use, where neither the config nor the weights' own source states it."""
        own = self._traits.image and not self._plan.project.config.architecture
        stated = own or self._data.states_scaling or not self._takes_float_pictures
        return None if stated else name_of_scaling(self.image)

    @property
    def warnings(self) -> Iterator[str]:
        if self._plan.has_pictures and self.lacks_scaling:
            yield (
                "data: the models were compared on pixels from 0 to 1, and no preprocessing is "
                "published. For that, and for scores that mean something, name a scaling with "
                "--image"
            )
        if pairs := ", ".join(f"{one}: {other}" for one, other in self._presumed_state.items()):
            yield (
                "data: an output looks like a state, so each model was fed its own from sample "
                f"to sample. Confirm that with `state: {{{pairs}}}`, or deny it with `state: {{}}`"
            )

    def _likely_scalings(self) -> list[str]:
        plan, data = self._plan, self._data
        options = TrialOptions(seconds=_HINT_SECONDS if self.lacks_scaling else None)
        sets = ((plan.calibration, data.calibration), (plan.evaluation, data.evaluation))
        for listing, written in sets:
            if listing and listing.kind == "images":
                with suppress(GatecastError):  # The stages will report bad data or a bad model.
                    record = self._preparer.run_source(
                        _TRY_SCALINGS, options, self._feed(listing, written)
                    )
                    if isinstance(likely := record.product.facts["likely"], list):
                        return [str(name) for name in likely]
        return []

    def _read_class_names(self) -> tuple[str, ...]:
        project, scores = self._plan.project, self._source.signature.outputs[0]
        count = class_count(scores)
        # A detector's or an embedder's classes are not those of its first output.
        one_row = len(scores.shape) > 1 and set(scores.shape[1:-1]) <= {1}
        may_score_them = one_row and self._traits.classifier is not False
        with project.at("data", "classes"):
            names = read_class_names(project.path(str(self._data.classes)), count)
            if may_score_them and any(map(_labels_the_output, self._plan.chains)):
                check_count(names, count)
        return tuple(names)

    def _feed(self, listing: Listing | None, written: str | None, labelled: bool = False) -> Feed:
        inputs = self._source.signature.inputs
        feed = Feed(inputs=inputs, image=self.image, streams=self.streams, state=self.state)
        if not listing or not written:
            return feed
        return self._preparer.filled(feed, listing, written, labelled)
