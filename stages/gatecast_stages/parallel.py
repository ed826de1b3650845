"""Runs a model over many samples on every core, in constant memory."""

import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gatecast_stages.runner import Runner

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_with_runners(
    work: Callable[[Runner, Item], Result], runner: Runner, items: Iterable[Item]
) -> Iterator[Result]:
    """Like `map`, in order. Runtimes and image decoders release the GIL, so threads are enough."""
    idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
    idle.put(runner)

    def one(item: Item) -> Result:
        try:
            mine = idle.get_nowait()
        except queue.Empty:
            mine = runner.for_another_thread()
        try:
            return work(mine, item)
        finally:
            idle.put(mine)

    threads = max(1, CORES // runner.settings.threads)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(one, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
