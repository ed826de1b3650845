"""Joins a config's data with the source model's inputs and preprocessing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from gatecast.engine.run_stage import StageRecord, Work, run_stage, stored
from gatecast.engine.state import keeps_state, likely_state, state_places
from gatecast.engine.toolchains import WAVEFORM_TOOLCHAIN, processing_toolchain
from gatecast.measuring.surveying import survey_of
from gatecast.planning.data import GENERATOR
from gatecast.planning.plan import Plan
from gatecast.planning.scaling import (
    VERDICT,
    name_of_scaling,
    rests_on_scaling,
    takes_float_pictures,
    unstated_scaling,
)
from gatecast.steps import Chain, Step
from gatecast.system.hashing import digest_files, digest_of
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import PROCESSOR, Artifact, ImageSteps, PictureProcessor, Traits
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import GatecastError, InputError, reading
from gatecast_stages.messages.feed import Feed, Survey
from gatecast_stages.messages.metrics import Truth
from gatecast_stages.options import Options
from gatecast_stages.options.package import Labelled, MetadataOptions
from gatecast_stages.options.precision import PrecisionOptions
from gatecast_stages.options.samples import GeneratorOptions, ProcessOptions, TrialOptions
from gatecast_stages.samples.class_names import class_count, read_class_names
from gatecast_stages.samples.labels import check_count, class_indices
from gatecast_stages.samples.listing import Listing
from gatecast_stages.samples.truth.alphabet import read_alphabet
from gatecast_stages.stage import Stage

_GENERATE = "gatecast_stages.samples.generator:run"
_TRY_SCALINGS = "gatecast_stages.calibration.likely_scaling:run"
_HINT_SECONDS = 4
_UNROLL = "gatecast_stages.calibration.unrolling:run"
_WAVEFORMS = "gatecast_stages.samples.waveforms:run"
_PROCESS = "gatecast_stages.pytorch.processing:run"


def _files_of(listing: Listing) -> list[str]:
    return [row.path for row in (listing.rows[:1] if listing.kind == "text" else listing.rows)]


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
        record = self._run_source(_UNROLL, Options(), feed)
        return self._stored(feed, record, set(), self._plan.calibration)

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
        if self._source.workload:
            feed = self._feed(listing, self._data.evaluation, labelled=bool(listing.truth))
            return self._with_truth(feed, listing.truth) if listing.truth else feed
        if listing.truth:
            return self._with_truth(self._feed(listing, self._data.evaluation), listing.truth)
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
        return not (self._traits.image or self._data.scaling) and self._takes_float_pictures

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
        stated = own or self._data.scaling == "stated" or not self._takes_float_pictures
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
                    record = self._run_source(_TRY_SCALINGS, options, self._feed(listing, written))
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
        feed = feed.model_copy(update={"labelled": labelled})
        if listing.kind == "generator":
            call = written.removeprefix(GENERATOR).strip()
            options = GeneratorOptions(
                call=call,
                inputs=inputs,
                labelled=labelled,
                streams=feed.streams,
                state=tuple(feed.state_names),
            )
            record = self._prepare(_GENERATE, self._plan.load.stage.toolchain, options)
            names = record.product.facts["labels"]
            assert isinstance(names, list)
            return self._stored(feed, record, {str(name) for name in names}, listing)
        labels = [row.label for row in listing.rows if labelled and row.label is not None]
        path, paths = self._plan.project.path(written), _files_of(listing)
        # Each folder of pictures is a stream of its own.
        cuts = [a != b for a, b in pairwise(map(os.path.dirname, paths))] if feed.streams else ()
        folders = set(map(os.path.dirname, paths)) if listing.by_folder else ()
        self._workspace.watch([str(path), *paths, *folders])
        with reading(path):
            contents = digest_files(paths)
        feed = feed.model_copy(update={"path": path, "digest": digest_of(contents, labels, *cuts)})
        if (workload := self._source.workload) and listing.kind != "arrays":
            if listing.kind != workload.takes:
                raise InputError(
                    f"{path} holds {listing.kind}, but the model takes {workload.takes}"
                )
            prepare = str(format_named(self._source.format).prepare)
            record = self._run_source(prepare, Options(), feed)
            return self._stored(feed, record, set(), listing)
        if listing.kind == "audio" and (audio := self._data.audio):
            record = self._prepare(_WAVEFORMS, WAVEFORM_TOOLCHAIN, audio, feed)
            return self._stored(feed, record, set(labels), listing)
        if listing.kind == "images" and (pictures := self.picture_processor):
            config = self._plan.project.config
            trust = config.trusts(config.architecture or config.model)
            own = ProcessOptions(kind="images", processor=None, trust=trust, pictures=pictures)
            record = self._prepare(
                _PROCESS, self._plan.load.stage.toolchain, own, feed, self._source
            )
            return self._stored(feed, record, set(labels), listing)
        if listing.kind in ("text", "audio"):
            return self._stored(feed, self._process(feed, listing), set(labels), listing)
        return feed.model_copy(update={"classes": self._classes(set(labels), listing)})

    def _with_truth(self, feed: Feed, truth: Truth) -> Feed:
        """Hands the workers labels that are no classes, in a file of the run's."""
        truth = truth.model_copy(
            update={"class_names": self.class_names, "alphabet": self.alphabet}
        )
        files = truth.values if truth.kind == "pictures" else []
        self._workspace.watch(files)
        with reading(self._data.evaluation):
            written = truth.model_dump_json(exclude={"samples", *(["values"] if files else [])})
            digest = digest_of(feed.digest, written, digest_files(files))
        path = self._workspace.scratch / "truth.json"
        path.write_text(truth.model_dump_json(), "utf-8")
        return feed.model_copy(update={"truth": path, "digest": digest})

    def _process(self, feed: Feed, listing: Listing) -> StageRecord:
        assert listing.kind in ("text", "audio")
        processor = self._data.processor
        if not processor and self._traits.processor != listing.kind:
            found, tool = {
                "text": ("names no pictures, so it is taken for text", "tokenizer"),
                "audio": ("holds audio", "feature extractor"),
            }[listing.kind]
            raw = (
                ". If the model takes a waveform, add `audio: RATE` there instead, with the sample "
                "rate in Hz that it was trained at"
            )
            raise InputError(
                f"{feed.path} {found}, but the model brings no {tool}. "
                "To name one, add `processor: hf:REPO` or `processor: FOLDER` under `data`"
                + (raw if listing.kind == "audio" else "")
            )
        config = self._plan.project.config
        trust = config.trusts(processor or config.model)
        processor = processor and processor.replace("\\", "/")
        options = ProcessOptions(kind=listing.kind, processor=processor, trust=trust)
        model = None if processor else self._source
        return self._prepare(_PROCESS, processing_toolchain(self._plan), options, feed, model)

    def _run_source(self, run: str, options: Options, feed: Feed) -> StageRecord:
        """Prepares data by a function that runs the source, in its format's toolchain."""
        toolchain = format_named(self._source.format).toolchain
        return self._prepare(run, toolchain, options, feed, self._source)

    def _prepare(
        self,
        run: str,
        toolchain: str,
        options: Options,
        feed: Feed | None = None,
        model: Artifact | None = None,
    ) -> StageRecord:
        """Turns data into arrays once, so that no other toolchain needs what that takes."""
        stage = Stage("samples", "", None, toolchain, run, type(options))
        work = Work(Step("data", stage, options, self._plan.load.gate), model, feed)
        workspace, log = self._workspace, self._workspace.logs / "data.log"
        return (stored(workspace, work) or run_stage(workspace, work, log, {})).record

    def _stored(self, feed: Feed, record: StageRecord, labels: set[str], listing: Listing) -> Feed:
        digest = str(record.digest)
        place = {"path": self._workspace.store.folder(digest), "digest": digest, "prepared": True}
        return feed.model_copy(update={**place, "classes": self._classes(labels, listing)})

    def _classes(self, labels: set[str], listing: Listing) -> dict[str, int]:
        if not labels:
            return {}
        scores = self._source.signature.outputs[0].shape[1:]
        count = scores[0] if len(scores) == 1 and isinstance(scores[0], int) else None
        names, count = self.class_names, None if self._traits.classifier is False else count
        try:
            return class_indices(sorted(labels), names, count, listing.by_folder)
        except InputError as error:
            raise self._plan.project.document.error(("data", "evaluation"), str(error)) from None
