"""A run as a Prefect flow, with one task for each stage and each gate."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan
from gatecast.result import Result
from gatecast.runs import run_plan

T = TypeVar("T")


class TaskMonitor(Monitor):
    def __init__(self, inner: Monitor) -> None:
        self._inner = inner

    def perform(self, name: str, work: Callable[[], T]) -> T:
        @task(name=name, cache_policy=NO_CACHE, persist_result=False)
        def step() -> T:
            return self._inner.perform(name, work)

        return step()

    def progress(self, done: int, total: int) -> None:
        self._inner.progress(done, total)

    def note(self, text: str) -> None:
        self._inner.note(text)


def run_reported(plan: Plan, out: Path, monitor: Monitor, cache: bool, refresh: bool) -> Result:
    @flow(name="convert", flow_run_name=plan.project.config.name, persist_result=False)
    def convert() -> Result:
        return run_plan(plan, out, TaskMonitor(monitor), cache, refresh)

    return convert()
