"""Shows each stage and each gate as a Prefect task."""

from collections.abc import Callable
from typing import Any

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from gatecast.engine.outcome import Outcome
from gatecast.monitor import Monitor, T
from gatecast_stages.errors import GatecastError


@task(cache_policy=NO_CACHE, persist_result=False, task_run_name="{name}")
def step(name: str, work: Callable[[], State[Any]]) -> State[Any]:
    return work()


class TaskMonitor(Monitor):
    """Runs each stage and gate as a task of the current flow, and passes all on to `inner`."""

    def __init__(self, inner: Monitor | None = None) -> None:
        self._inner = inner or Monitor()

    def perform(self, name: str, work: Callable[[], T]) -> T:
        # The value goes around Prefect, so that a rejection can be a failed task and still be read.
        values: list[T] = []
        errors: list[GatecastError] = []

        def conclude() -> State[Any]:
            try:
                values.append(self._inner.perform(name, work))
            except GatecastError as error:
                errors.append(error)
                return Failed(message=str(error))
            if isinstance(values[0], Outcome) and values[0].verdict != "pass":
                return Failed(message=values[0].row().cause)
            return Completed()

        state = step.with_options(name=name)(name, conclude, return_state=True)
        if errors:
            raise errors[0]
        if not values:
            state.result()  # Raises what the work raised.
        return values[0]

    def progress(self, done: int, total: int | None) -> None:
        self._inner.progress(done, total)

    def note(self, text: str) -> None:
        self._inner.note(text)
        if FlowRunContext.get():  # A worker that starts early speaks from another thread.
            get_run_logger().info("%s", text)
