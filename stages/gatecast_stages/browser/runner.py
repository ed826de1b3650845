"""What the runners of both formats share. Times are taken by the page, around each call."""

import weakref
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from gatecast_stages import meters
from gatecast_stages.browser import libraries
from gatecast_stages.browser.tab import TURN, Tab, tab_for
from gatecast_stages.messages.measurements import Loaded, RuntimeSettings
from gatecast_stages.options.browser import Browser
from gatecast_stages.runner import Array, Runner


class WebRunner(Runner):
    """Its model is loaded at the first call, and again if the page has been lost since."""

    format: ClassVar[str]
    input_names: Sequence[str]
    output_names: Sequence[str]

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        self.browser = Browser.model_validate(settings.options["browser"])
        self.inputs: Sequence[Array] = ()
        """Those of the last call."""
        self._opened: tuple[Tab, int] | None = None

    @abstractmethod
    def open_in(self, tab: Tab) -> int:
        """Loads the model into a tab, and gives its number there."""

    def check(self, inputs: Sequence[Array]) -> None:
        """Refuses inputs that the runtime would take, and get wrong."""

    @property
    def runtime(self) -> str:
        return f"{libraries.TITLES[self.format]} {libraries.version(self.format)}"

    @property
    def tab(self) -> Tab:
        with TURN:
            return tab_for(self.browser, self.format, self.settings.threads)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with TURN:
            tab, id = self._fed(inputs)
            return tab.run(id, self.output_names)

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        with TURN:
            tab, id = self._fed(inputs, unless_held=True)
            tab.follow_our_cores()
            return list(tab.call("time", id=id, calls=calls))

    def cold_start(self, load_seconds: float, inputs: Sequence[Array]) -> Loaded:
        """Counts the model's own loading and first call, and not the start of the browser."""
        with TURN:
            pages = self.tab.chromium.renderers()
            before = sum(map(meters.reset_peak, pages))
            tab, id = self._fed(inputs)
            load, first = tab.call("first", id=id)
            peak = sum(map(meters.peak_bytes, pages)) - before
            return Loaded(
                runtime=self.runtime,
                seconds=load + first,
                call_seconds=first,
                place=f"{tab.chromium.version} ({self.browser.backend})",
                peak_bytes=peak if peak > 0 else None,
            )

    def opened(self) -> tuple[Tab, int]:
        if not (self._opened and self._opened[0].sound):
            tab, self.inputs = self.tab, ()
            self._opened = tab, self.open_in(tab)
            weakref.finalize(self, tab.unused.append, self._opened[1])
        return self._opened

    def _fed(self, inputs: Sequence[Array], unless_held: bool = False) -> tuple[Tab, int]:
        tab, id = self.opened()
        if not (unless_held and inputs is self.inputs):
            self.check(inputs)
            tab.feed(id, dict(zip(self.input_names, inputs, strict=True)))
            self.inputs = inputs
        return tab, id
