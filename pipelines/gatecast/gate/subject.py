"""One model, loaded in a disposable process of its own."""

from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from gatecast.digests import digest_of
from gatecast.gate.placement import BENCH, Placement
from gatecast.workers import TimeLimitError
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import StageError
from gatecast_stages.measurements import Execution, Layer, Loaded
from gatecast_stages.samples.feed import Feed
from gatecast_stages.verification import Fidelity, VerifyOptions


class SubjectError(StageError):
    """A model did not load or run. Which of the two it was decides between error and rejection."""

    def __init__(self, subject: "Subject", message: str, hung: bool) -> None:
        super().__init__(message)
        self.subject, self.hung = subject, hung


class Subject:
    def __init__(
        self, workspace: Workspace, model: Artifact, where: Placement, log: Path, seconds: float
    ) -> None:
        self.model, self.where = model, where
        self._workspace, self._log, self._seconds = workspace, log, seconds
        self._process = ExitStack()
        self.patience: float | None = None
        """How long the model may take over one call before it is stopped."""
        self.peak_bytes: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.close()

    def start(self, threads: int, feed: Feed, dims: dict[str, int]) -> Loaded:
        """Load the model in a fresh process, and call it once."""
        self.stop()
        worker = self._workspace.workers[self.where.toolchain]
        self._child = self._process.enter_context(worker.child(self.where.modules, self._log))
        self._call(f"{BENCH}:choose_inputs", model=self.model, feed=feed, dims=dims)
        update = {"threads": threads, "signature": self.model.signature}
        settings = self.where.settings.model_copy(update=update)
        return self._loaded("load", runner=self.where.runner, settings=settings)

    def resize(self, feed: Feed, dims: dict[str, int]) -> Loaded:
        self._call(f"{BENCH}:choose_inputs", model=self.model, feed=feed, dims=dims)
        return self._loaded("first_call")

    def pin(self, cores: Collection[int]) -> None:
        self._call("gatecast_stages.meters:pin", cores=sorted(cores))

    def time(self, calls: int) -> list[float]:
        return list(self._call(f"{BENCH}:time_calls", self.patience, calls=calls))

    def execution(self) -> Execution:
        return Execution.model_validate(self._call(f"{BENCH}:execution"))

    def profile(self) -> list[Layer]:
        return [Layer.model_validate(layer) for layer in self._call(f"{BENCH}:profile")]

    def outputs(self, feed: Feed, limit: int | None, sizes: list[dict[str, int]]) -> Path:
        """A file of outputs. One model is a side of several gates, and is run for the first."""
        where = (self.where.identity, self.where.settings.model_dump_json())
        key = digest_of(self.model.identity, where, feed.identity, limit, sizes)
        path = self._workspace.scratch / f"outputs-{key}"
        if not path.exists():
            partial = path.with_suffix(".partial")
            # Each sample reports progress. Before the first, the data has to be listed and hashed.
            patience = self.patience and 3 * self.patience + 30
            arguments = {"feed": feed, "limit": limit, "sizes": sizes, "destination": partial}
            self._call(f"{BENCH}:record", patience, **arguments)
            partial.rename(path)
        return path

    def compare(self, baseline: Path, candidate: Path, verify: VerifyOptions | None) -> Fidelity:
        names = [spec.name for spec in self.model.signature.outputs]
        function = "gatecast_stages.fidelity:compare"
        reply = self._call(
            function, baseline=baseline, candidate=candidate, names=names, verify=verify
        )
        return Fidelity.model_validate(reply)

    def _loaded(self, function: str, **arguments: object) -> Loaded:
        reply = self._call(f"{BENCH}:{function}", self.patience, **arguments)
        loaded = Loaded.model_validate(reply)
        if loaded.peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, loaded.peak_bytes)
        return loaded

    def _call(self, function: str, patience: float | None = None, /, **arguments: object) -> Any:
        self._child.patience = patience
        try:
            return self._child.call(function, self._seconds, **arguments)
        except StageError as error:
            raise SubjectError(self, str(error), isinstance(error, TimeLimitError)) from None
