"""The built-in targets: declarative flows, shipped as YAML."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gatecast.config.document import Document
from gatecast.config.items import Item, items_of


@dataclass(frozen=True)
class Target:
    path: Path

    @cached_property
    def _document(self) -> Document:
        return Document.read(self.path)

    @property
    def description(self) -> str:
        """The comment with which the file starts."""
        return self.path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")

    @property
    def format(self) -> str:
        return str(self._document.data["format"])

    @property
    def stages(self) -> list[Item]:
        """What follows once the planner has reached the format."""
        return items_of(self._document, "stages")

    @property
    def optional(self) -> list[str]:
        """The stages that run only where the config sets one of their options."""
        return list(self._document.data.get("optional", ()))

    @property
    def kinds(self) -> list[str]:
        return [item.name for item in self.stages]


@cache
def built_in_targets() -> dict[str, Target]:
    paths = Path(__file__).with_name("built_in_targets").glob("*.yaml")
    return {path.stem: Target(path) for path in sorted(paths, key=lambda path: path.stem)}
