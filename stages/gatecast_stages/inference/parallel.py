"""Runs a model over many samples on every core, in constant memory."""

import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gatecast_stages.meters import CORES
from gatecast_stages.runner import Runner

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_with_runners(
    work: Callable[[Runner, Item], Result], runner: Runner, items: Iterable[Item]
) -> Iterator[Result]:
    """Maps in order, a runner to a thread. Runtimes and decoders release the GIL."""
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

    threads = runner.calls_at_once or max(1, CORES // runner.settings.threads)
    return map_in_threads(one, items, threads)


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES, ahead: int = 0
) -> Iterator[Result]:
    """Like `map`, in order, and no further ahead of its reader than it takes to stay busy."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > max(ahead, 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
