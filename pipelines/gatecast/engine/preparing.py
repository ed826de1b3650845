"""Makes a listing of data into a feed. What takes a toolchain to read is stored as arrays."""

import os
from dataclasses import dataclass
from itertools import pairwise

from gatecast.engine.run_stage import StageRecord, Work, run_stage, stored
from gatecast.engine.toolchains import WAVEFORM_TOOLCHAIN, processing_toolchain
from gatecast.planning.data import GENERATOR
from gatecast.planning.plan import Plan
from gatecast.steps import Step
from gatecast.system.hashing import digest_files, digest_of
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact, PictureProcessor, Traits
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import InputError, reading
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.metrics import Truth
from gatecast_stages.options import Options
from gatecast_stages.options.samples import GeneratorOptions, ProcessOptions
from gatecast_stages.samples.labels import class_indices
from gatecast_stages.samples.listing import Listing
from gatecast_stages.stage import Stage

_GENERATE = "gatecast_stages.samples.generator:run"
_WAVEFORMS = "gatecast_stages.samples.waveforms:run"
_PROCESS = "gatecast_stages.pytorch.processing:run"


def _files_of(listing: Listing) -> list[str]:
    return [row.path for row in (listing.rows[:1] if listing.kind == "text" else listing.rows)]


@dataclass(frozen=True)
class Preparer:
    plan: Plan
    workspace: Workspace
    source: Artifact
    traits: Traits
    class_names: tuple[str, ...]
    pictures: PictureProcessor | None
    """The processor that pictures go through, in place of the feed's own steps."""

    def filled(self, feed: Feed, listing: Listing, written: str, labelled: bool) -> Feed:
        """Gives an empty feed its samples. `written` is how the config names them."""
        feed = feed.model_copy(update={"labelled": labelled})
        if listing.kind == "generator":
            call = written.removeprefix(GENERATOR).strip()
            options = GeneratorOptions(
                call=call,
                inputs=feed.inputs,
                labelled=labelled,
                streams=feed.streams,
                state=tuple(feed.state_names),
            )
            record = self._prepare(_GENERATE, self.plan.load.stage.toolchain, options)
            names = record.product.facts["labels"]
            assert isinstance(names, list)
            return self.stored(feed, record, {str(name) for name in names}, listing)
        labels = [row.label for row in listing.rows if labelled and row.label is not None]
        path, paths = self.plan.project.path(written), _files_of(listing)
        # Each folder of pictures is a stream of its own.
        cuts = [a != b for a, b in pairwise(map(os.path.dirname, paths))] if feed.streams else ()
        folders = set(map(os.path.dirname, paths)) if listing.by_folder else ()
        self.workspace.watch([str(path), *paths, *folders])
        with reading(path):
            contents = digest_files(paths)
        feed = feed.model_copy(update={"path": path, "digest": digest_of(contents, labels, *cuts)})
        if (workload := self.source.workload) and listing.kind != "arrays":
            if listing.kind != workload.takes:
                raise InputError(
                    f"{path} holds {listing.kind}, but the model takes {workload.takes}"
                )
            prepare = str(format_named(self.source.format).prepare)
            record = self.run_source(prepare, Options(), feed)
            return self.stored(feed, record, set(), listing)
        if listing.kind == "audio" and (audio := self.plan.project.config.data.audio):
            record = self._prepare(_WAVEFORMS, WAVEFORM_TOOLCHAIN, audio, feed)
            return self.stored(feed, record, set(labels), listing)
        if listing.kind == "images" and (pictures := self.pictures):
            config = self.plan.project.config
            trust = config.trusts(config.architecture or config.model)
            own = ProcessOptions(kind="images", processor=None, trust=trust, pictures=pictures)
            record = self._prepare(_PROCESS, self.plan.load.stage.toolchain, own, feed, self.source)
            return self.stored(feed, record, set(labels), listing)
        if listing.kind in ("text", "audio"):
            return self.stored(feed, self._process(feed, listing), set(labels), listing)
        return feed.model_copy(update={"classes": self._classes(set(labels), listing)})

    def with_truth(self, feed: Feed, truth: Truth, alphabet: tuple[str, ...]) -> Feed:
        """Hands the workers labels that are no classes, in a file of the run's."""
        truth = truth.model_copy(update={"class_names": self.class_names, "alphabet": alphabet})
        files = truth.values if truth.kind == "pictures" else []
        self.workspace.watch(files)
        with reading(self.plan.project.config.data.evaluation):
            written = truth.model_dump_json(exclude={"samples", *(["values"] if files else [])})
            digest = digest_of(feed.digest, written, digest_files(files))
        path = self.workspace.scratch / "truth.json"
        path.write_text(truth.model_dump_json(), "utf-8")
        return feed.model_copy(update={"truth": path, "digest": digest})

    def _process(self, feed: Feed, listing: Listing) -> StageRecord:
        assert listing.kind in ("text", "audio")
        processor = self.plan.project.config.data.processor
        if not processor and self.traits.processor != listing.kind:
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
        config = self.plan.project.config
        trust = config.trusts(processor or config.model)
        processor = processor and processor.replace("\\", "/")
        options = ProcessOptions(kind=listing.kind, processor=processor, trust=trust)
        model = None if processor else self.source
        return self._prepare(_PROCESS, processing_toolchain(self.plan), options, feed, model)

    def run_source(self, run: str, options: Options, feed: Feed) -> StageRecord:
        """Prepares data by a function that runs the source, in its format's toolchain."""
        toolchain = format_named(self.source.format).toolchain
        return self._prepare(run, toolchain, options, feed, self.source)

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
        work = Work(Step("data", stage, options, self.plan.load.gate), model, feed)
        workspace, log = self.workspace, self.workspace.logs / "data.log"
        return (stored(workspace, work) or run_stage(workspace, work, log, {})).record

    def stored(self, feed: Feed, record: StageRecord, labels: set[str], listing: Listing) -> Feed:
        digest = str(record.digest)
        place = {"path": self.workspace.store.folder(digest), "digest": digest, "prepared": True}
        return feed.model_copy(update={**place, "classes": self._classes(labels, listing)})

    def _classes(self, labels: set[str], listing: Listing) -> dict[str, int]:
        if not labels:
            return {}
        scores = self.source.signature.outputs[0].shape[1:]
        count = scores[0] if len(scores) == 1 and isinstance(scores[0], int) else None
        names, count = self.class_names, None if self.traits.classifier is False else count
        try:
            return class_indices(sorted(labels), names, count, listing.by_folder)
        except InputError as error:
            raise self.plan.project.document.error(("data", "evaluation"), str(error)) from None
