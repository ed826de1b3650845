"""Joins a config's data with the source model's inputs and preprocessing."""

import os
from functools import cached_property

from gatecast.digests import digest_files, digest_of
from gatecast.planning.data import GENERATOR
from gatecast.planning.plan import Plan
from gatecast.planning.steps import Step
from gatecast.producing import StageRecord, Work, produce
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact, ImageSteps, Traits
from gatecast_stages.errors import InputError, reading
from gatecast_stages.options import Options
from gatecast_stages.samples.class_names import class_count, read_class_names
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.labels import check_count, class_indices
from gatecast_stages.samples.listing import Listing
from gatecast_stages.samples.options import GeneratorOptions, ProcessOptions
from gatecast_stages.stage import Stage

_GENERATE = "gatecast_stages.samples.generator:run"
_PROCESS = "gatecast_stages.pytorch.processing:run"


def processing_toolchain(plan: Plan) -> str:
    """Tokenizers need no PyTorch, so it is used only where the source needs it anyway."""
    return "torch" if plan.load.stage.toolchain == "torch" else "processors"


class Feeds:
    def __init__(self, plan: Plan, workspace: Workspace, source: Artifact, traits: Traits) -> None:
        self._workspace = workspace
        self._plan, self._source, self._traits = plan, source, traits
        self._data = plan.project.config.data

    @cached_property
    def calibration(self) -> Feed:
        """Generated inputs, where the config has no calibration data."""
        known = {"class_names": self.class_names, "classifier": self._traits.classifier}
        return self._feed(self._plan.calibration, self._data.calibration).model_copy(update=known)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        if not self._data.classes:
            return self._traits.classes
        project, scores = self._plan.project, self._source.signature.outputs[0]
        count = class_count(scores)
        # A detector's or an embedder's classes, and the two of a single score, are not counted.
        counted = set(scores.shape[1:-1]) <= {1} and self._traits.classifier is not False
        with project.at("data", "classes"):
            names = read_class_names(project.path(self._data.classes), count)
            check_count(names, count if counted and scores.shape[1:] else None)
        return tuple(names)

    @cached_property
    def evaluation(self) -> Feed | None:
        if not (listing := self._plan.evaluation):
            return None
        # Folders are only classes to a model that may have some.
        labelled = not (listing.by_folder and self._traits.classifier is False)
        return self._feed(listing, self._data.evaluation, labelled)

    @cached_property
    def image(self) -> ImageSteps:
        return (self._traits.image or ImageSteps()).overlaid(self._data.image or ImageSteps())

    @property
    def warnings(self) -> tuple[str, ...]:
        listings, inputs = (
            (self._plan.calibration, self._plan.evaluation),
            self._source.signature.inputs,
        )
        pictures = any(listing and listing.kind == "images" for listing in listings)
        stated = self._traits.image or self._data.image
        if stated or not pictures or not any("float" in spec.dtype for spec in inputs):
            return ()
        return (
            "data: pictures were only scaled to 0..1, since the model does not say how it was "
            "trained. Set data.image, to {} if that is right",
        )

    def _feed(self, listing: Listing | None, written: str | None, labelled: bool = False) -> Feed:
        inputs = self._source.signature.inputs
        if not listing or not written:
            return Feed(inputs=inputs, image=self.image)
        if listing.kind == "generator":
            call = written.removeprefix(GENERATOR).strip()
            options = GeneratorOptions(call=call, inputs=inputs, labelled=labelled)
            record = self._prepare(_GENERATE, self._plan.load.stage.toolchain, options)
            names = record.product.facts["labels"]
            assert isinstance(names, list)
            feed = Feed(inputs=inputs, labelled=labelled)
            return self._stored(feed, record, {str(name) for name in names}, listing)
        labels = [row.label for row in listing.rows if labelled and row.label is not None]
        files = listing.rows[:1] if listing.kind == "text" else listing.rows
        path, paths = self._plan.project.path(written), [row.path for row in files]
        folders = set(map(os.path.dirname, paths)) if listing.by_folder else ()
        self._workspace.watch([str(path), *paths, *folders])
        with reading(path):
            contents = digest_files(paths)
        feed = Feed(
            inputs=inputs,
            path=path,
            digest=digest_of(contents, labels),
            image=self.image,
            labelled=labelled,
        )
        if listing.kind in ("text", "audio"):
            return self._stored(feed, self._process(feed, listing), set(labels), listing)
        return feed.model_copy(update={"classes": self._classes(set(labels), listing)})

    def _process(self, feed: Feed, listing: Listing) -> StageRecord:
        assert listing.kind in ("text", "audio")
        processor = self._data.processor
        if not processor and self._traits.processor != listing.kind:
            found, tool = {
                "text": ("names no pictures, so it is taken for text", "tokenizer"),
                "audio": ("holds audio", "feature extractor"),
            }[listing.kind]
            raise InputError(
                f"{feed.path} {found}, but the model brings no {tool}. "
                "To name one, add `processor: hf:REPO` or `processor: FOLDER` under `data`"
            )
        config = self._plan.project.config
        trust = config.trusts(processor or config.model)
        processor = processor and processor.replace("\\", "/")
        options = ProcessOptions(kind=listing.kind, processor=processor, trust=trust)
        model = None if processor else self._source
        return self._prepare(_PROCESS, processing_toolchain(self._plan), options, feed, model)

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
        return produce(self._workspace, work, self._workspace.logs / "data.log").record

    def _stored(self, feed: Feed, record: StageRecord, labels: set[str], listing: Listing) -> Feed:
        return Feed(
            inputs=feed.inputs,
            path=self._workspace.store.folder(str(record.digest)),
            digest=str(record.digest),
            labelled=feed.labelled,
            classes=self._classes(labels, listing),
            image=self.image,
            prepared=True,
        )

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
