"""One page with one web runtime in it, which holds any number of models. `page/bench.js` is its
other half. All the pages of a process share a browser."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gatecast_stages import meters
from gatecast_stages.browser import libraries, program
from gatecast_stages.browser.chromium import Chromium, CrashError
from gatecast_stages.browser.site import Site
from gatecast_stages.errors import InputError, StageError, reason_of
from gatecast_stages.options.browser import Browser
from gatecast_stages.runner import Array
from gatecast_stages.worker import TOOLCHAINS

TURN = threading.RLock()
"""Held for each use of a tab, since samples are run from several threads."""

_browsers: dict[Browser, Chromium] = {}
_tabs: dict[tuple[Browser, str, int], "Tab"] = {}


def tab_for(browser: Browser, format: str, threads: int) -> "Tab":
    """Gives this process's tab for a runtime, whose threads are fixed when it starts."""
    key = (browser, format, threads)
    if not (key in _tabs and _tabs[key].sound):
        if not (browser in _browsers and _browsers[browser].running):
            _browsers[browser] = Chromium(program.find(browser.path), browser.backend != "wasm")
        _tabs[key] = Tab(_browsers[browser], format, browser.backend, threads)
    return _tabs[key]


class Tab:
    def __init__(self, chromium: Chromium, format: str, backend: str, threads: int) -> None:
        folder = libraries.folder_in(Path(os.environ[TOOLCHAINS]))
        files: dict[str, Path | bytes] = {file.name: file for file in libraries.PAGE.glob("*.js")}
        files |= {f"lib/{name}": folder / "lib" / name for name in libraries.FILES[format, backend]}
        self._site = Site(files | {"bench.html": b"<!doctype html><body>"})
        self.chromium, self.url, self.sound = chromium, self._site.url, True
        self.unused: list[int] = []
        """Models to free at the next `open`. A finalizer may run in mid-call, so it only notes."""
        self._ids, self._name = count(), libraries.TITLES[format]
        self._cores: set[int] | None = None
        self._session = chromium.open(f"{self.url}bench.html")
        try:
            self.call("start", format=format, backend=backend, threads=threads)
        except StageError as error:
            self._discard()
            raise (StageError if backend == "wasm" else InputError)(str(error)) from None

    def open(self, model: Path | bytes, weights: Mapping[str, Path], **options: object) -> int:
        """Loads a model, with its files of weights by the names that it knows them by."""
        id, unused = next(self._ids), [self.unused.pop() for _ in range(len(self.unused))]
        urls = {name: f"weights-{place}" for place, name in enumerate(weights)}
        self._site.files |= {"model": model, **{urls[name]: weights[name] for name in weights}}
        self.call("open", id=id, unused=unused, weights=urls, **options)
        return id

    def feed(self, id: int, inputs: Mapping[str, Array]) -> None:
        """Sets the inputs of a model's next calls."""
        specs = [
            {"name": name, "dtype": x.dtype.name, "shape": x.shape, "bytes": x.nbytes}
            for name, x in inputs.items()
        ]
        self._site.files["inputs"] = b"".join(x.tobytes() for x in inputs.values())
        self.call("feed", id=id, specs=specs)

    def run(self, id: int, names: Sequence[str]) -> list[Array]:
        outputs, offset = [], 0
        for spec in self.call("run", id=id, names=names):
            size = int(np.prod(spec["shape"]))
            values = np.frombuffer(self._site.posted, spec["dtype"], size, offset)
            outputs.append(values.reshape(spec["shape"]).copy())
            offset += values.nbytes
        return outputs

    def time_slice(self, model: bytes, inputs: Sequence[Array]) -> float:
        """Gives the milliseconds of a LiteRT model of one op, whose tensors may be of any type."""
        self._site.files |= {"model": model, "inputs": b"".join(x.tobytes() for x in inputs)}
        return float(self.call("slice", sizes=[x.nbytes for x in inputs]))

    def follow_our_cores(self) -> None:
        """Holds the page to the cores that the gate has pinned this process to."""
        if hasattr(os, "sched_getaffinity") and (cores := os.sched_getaffinity(0)) != self._cores:
            self._cores = cores
            for process in self.chromium.renderers():
                meters.pin(sorted(cores), process)

    def call(self, function: str, **arguments: object) -> Any:
        call = f"bench.answer({json.dumps(function)}, {json.dumps(arguments)})"
        try:
            reply = self.chromium.call(
                "Runtime.evaluate",
                self._session,
                expression=f"import('./bench.js').then((bench) => {call})",
                awaitPromise=True,
                returnByValue=True,
            )
        except CrashError:
            self._discard()
            raise
        answer = reply["result"].get("value")
        if "exceptionDetails" in reply:
            answer = {"error": reply["exceptionDetails"]["text"], "fatal": True}
        if "error" not in answer:
            return answer.get("result")
        if answer.get("fatal"):
            self._discard()
        raise StageError(f"{self._name} in the browser: {reason_of(answer['error'], 600)}")

    def _discard(self) -> None:
        """Closes a page whose runtime has aborted. Its models open again in a new one."""
        self.sound = False
        self.chromium.close(self._session)
