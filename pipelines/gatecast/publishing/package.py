"""What the `package` stage puts beside a model."""

import json
import re
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from gatecast.engine.build import Built
from gatecast.engine.source import LoadedSource
from gatecast.publishing.versions import MANIFEST, Manifest, manifest_text
from gatecast.publishing.web import about_for_the_web, web_files
from gatecast.reporting import summary
from gatecast.system.hashing import digest_file, digest_of, files_in
from gatecast_stages.artifact import ImageSteps
from gatecast_stages.browser import libraries
from gatecast_stages.catalog import format_named
from gatecast_stages.options.browser import Browser
from gatecast_stages.options.package import Labelled, MetadataOptions, PackageOptions
from gatecast_stages.packaging import labels
from gatecast_stages.packaging.pixels import Preprocessing, preprocessing

CARD = "README.md"
CHECKSUMS = "SHA256SUMS"
_TOKENS = {"input_ids", "attention_mask", "token_type_ids"}
_MARKUP = r"[`|\s]"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# A tensor's name can hold anything. It stays a literal in Python, and text in Markdown.
_TEMPLATES.filters |= {"py": repr, "code": lambda v: f"`{re.sub(_MARKUP, ' ', str(v))}`"}


@dataclass(frozen=True)
class Package:
    built: Built
    source: LoadedSource
    manifest: Manifest
    options: PackageOptions
    scratch: Path

    @cached_property
    def described(self) -> Manifest:
        """The manifest. With other labels or steps, the same model is a new version."""
        name = f"{self.manifest['name']}-{self.manifest['target']}.zip"
        archive = name if self.options.archive else None
        copied = {place: digest_file(file) for place, file in self._copied.items()}
        digest = digest_of(self._texts | copied)
        return {**self.manifest, "package": {"digest": digest, "archive": archive}}

    @property
    def warnings(self) -> tuple[str, ...]:
        if self._labels or self._task or not self.source.plan.project.config.data.classes:
            return ()
        scores = self.built.model.signature.outputs[0]
        return (f"package: it has no labels, since data.classes does not fit the output {scores}",)

    def write(self, stored: Path) -> Path:
        """A new folder with the model's files and all the rest, but for the manifest."""
        folder = self.scratch / "packages" / self.built.result.target
        shutil.rmtree(folder, ignore_errors=True)  # A nightly build tries again.
        files = {str(file.relative_to(stored)): file for file in files_in(stored)}
        for place, file in (files | self._copied).items():
            (copy := folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        for name, text in {**self._texts, CARD: self._render(CARD)}.items():
            (folder / name).write_text(text, encoding="utf-8")
        sums = "".join(f"{digest_file(f)}  {f.relative_to(folder)}\n" for f in files_in(folder))
        (folder / CHECKSUMS).write_text(sums, encoding="utf-8")
        if name := self.described["package"]["archive"]:
            packed, manifest = files_in(folder), manifest_text(folder, self.described)
            with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(MANIFEST, manifest)
                for file in packed:
                    archive.write(file, file.relative_to(folder))
        return folder

    @cached_property
    def _texts(self) -> dict[str, str]:
        """The files that do not depend on measurements."""
        model, pixels = self.built.model, self._pixels
        texts = {
            "signature.json": not model.workload and _json(model.signature.model_dump(mode="json")),
            "preprocessing.json": pixels and _json(pixels.model_dump(mode="json")),
            labels.FILENAME: labels.as_text(self._labels),
            "usage.py": self._render("usage.py"),
            "usage_mediapipe.py": self._task and self._render("usage_mediapipe.py"),
            "web.json": self._browser and _json(self._for_the_web(self._browser)),
        }
        return {name: text for name, text in texts.items() if text}

    @cached_property
    def _copied(self) -> dict[str, Path]:
        browser, format = self._browser, self.built.model.format
        return self._tokenizer | (web_files(format, browser.backend) if browser else {})

    @cached_property
    def _browser(self) -> Browser | None:
        """The browser that the model was gated in, which makes this a package for the web."""
        runtime, format = self.built.outcomes[-1].step.gate.runtime, self.built.model.format
        return runtime.get("browser") if format in libraries.PACKAGES else None

    def _for_the_web(self, browser: Browser) -> dict[str, Any]:
        constants = self.source.feeds.calibration.survey.constants
        return {
            "name": self.manifest["name"],
            "backend": browser.backend,
            "threads": self.built.outcomes[-1].step.gate.threads[0],
            **about_for_the_web(
                self.built.model, self._pixels, self._labels, self._sizes, constants
            ),
        }

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The sizes of the free dimensions in an example's inputs."""
        timed = (stage.timings[0].dims for stage in self.built.result.stages if stage.timings)
        return next(timed, next(iter(self.source.feeds.calibration.survey.sizes), {}))

    @cached_property
    def _tokenizer(self) -> dict[str, Path]:
        """The tokenizer's files, by their place in the package."""
        folder = self.source.feeds.tokenizer
        if not folder:
            return {}
        return {f"tokenizer/{file.relative_to(folder)}": file for file in files_in(folder)}

    @cached_property
    def _task(self) -> str | None:
        rows = zip(self.built.result.stages, self.built.outcomes, strict=True)
        return next(
            (r.facts["task"] for r, o in rows if o.step.stage.options is MetadataOptions), None
        )

    @cached_property
    def _labels(self) -> list[str]:
        if self._task == "image-embedder":
            return []
        given = (outcome.step.options for outcome in reversed(self.built.outcomes))
        written = next((o.labels for o in given if isinstance(o, Labelled) and o.labels), None)
        file = self.source.plan.project.path(written) if written else None
        scores = self.built.model.signature.outputs[0]
        return labels.labels_for(scores, file, self.source.feeds.class_names)

    @cached_property
    def _pixels(self) -> Preprocessing | None:
        """The stated preprocessing. A shape alone does not tell a picture from a spectrogram."""
        steps, inputs = self.source.feeds.image, self.built.model.signature.inputs
        stated = self.source.plan.project.config.data.image or steps != ImageSteps()
        unknown = self.manifest["picture_processor"] or self.source.feeds.lacks_scaling
        if unknown or not (self.manifest["image"] or self._task or stated):
            return None
        return preprocessing(self.source.model.signature.inputs, inputs, steps)

    def _render(self, name: str) -> str:
        usage = format_named(self.built.model.format).usage
        assert usage
        names = {spec.name for spec in self.built.model.signature.inputs}
        whole = name == "usage.py" and self.built.model.workload
        run = _TEMPLATES.from_string(usage.run)
        return (run if whole else _TEMPLATES.get_template(f"{name}.jinja")).render(
            manifest=self.manifest,
            model=self.built.model,
            build=self.built.result,
            pixels=self._pixels,
            labels=self._labels,
            task=self._task,
            tokenizer=bool(self._tokenizer),
            takes_text=bool(self._tokenizer) and names <= _TOKENS,
            web=bool(self._browser),
            sizes=self._sizes,
            constants=self.source.feeds.calibration.survey.constants,
            summary=summary,
            usage=usage,
            run=run,
        )


def _json(value: Any) -> str:
    return json.dumps(value, indent=2) + "\n"
