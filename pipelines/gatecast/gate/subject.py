"""One model, loaded in a disposable process of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gatecast.digests import digest_of
from gatecast.workers import Child
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import StageError
from gatecast_stages.measurements import Execution, Loaded, RuntimeSettings
from gatecast_stages.samples.feed import Feed
from gatecast_stages.verification import Fidelity, VerifyOptions

BENCH = "gatecast_stages.bench"


class SubjectError(StageError):
    """A model did not load or run. Which of the two it was decides between error and rejection."""

    def __init__(self, subject: "Subject", message: str) -> None:
        super().__init__(message)
        self.subject = subject


class Subject:
    def __init__(self, workspace: Workspace, model: Artifact, child: Child, seconds: float) -> None:
        self.model = model
        self._workspace, self._child, self._seconds = workspace, child, seconds

    def load(self, settings: RuntimeSettings) -> Loaded:
        runner = format_named(self.model.format).runner
        reply = self._call(f"{BENCH}:load", runner=runner, model=self.model, settings=settings)
        return Loaded.model_validate(reply)

    def choose_inputs(self, feed: Feed, dims: dict[str, int]) -> None:
        self._call(f"{BENCH}:choose_inputs", feed=feed, dims=dims)

    def time(self, calls: int) -> list[float]:
        return list(self._call(f"{BENCH}:time_calls", calls=calls))

    def execution(self) -> Execution:
        return Execution.model_validate(self._call(f"{BENCH}:execution"))

    def outputs(self, feed: Feed, limit: int | None, sizes: list[dict[str, int]]) -> Path:
        """A file of outputs. One model is a side of several gates, and is run for the first."""
        key = digest_of(self.model.identity, feed.identity, limit, sizes)
        path = self._workspace.scratch / f"outputs-{key}"
        if not path.exists():
            partial = path.with_suffix(".partial")
            self._call(f"{BENCH}:record", feed=feed, limit=limit, sizes=sizes, destination=partial)
            partial.rename(path)
        return path

    def compare(self, baseline: Path, candidate: Path, verify: VerifyOptions | None) -> Fidelity:
        names = [spec.name for spec in self.model.signature.outputs]
        function = "gatecast_stages.fidelity:compare"
        reply = self._call(
            function, baseline=baseline, candidate=candidate, names=names, verify=verify
        )
        return Fidelity.model_validate(reply)

    def _call(self, function: str, **arguments: object) -> Any:
        try:
            return self._child.call(function, self._seconds, **arguments)
        except StageError as error:
            raise SubjectError(self, str(error)) from None


def modules_for(format: str) -> tuple[str, ...]:
    declaration = format_named(format)
    return (BENCH, declaration.runner, *declaration.preload)


@contextmanager
def subject(workspace: Workspace, model: Artifact, log: Path, seconds: float) -> Iterator[Subject]:
    worker = workspace.workers[workspace.toolchain(format_named(model.format).toolchain)]
    with worker.child(modules_for(model.format), log) as child:
        yield Subject(workspace, model, child, seconds)
