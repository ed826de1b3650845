"""The entries of `targets` and `stages`."""

from dataclasses import dataclass
from typing import Any

from gatecast.config.document import Document, Keys


@dataclass(frozen=True)
class Item:
    """One entry of `targets` or `stages`, written as `name` or as `name: {options}`."""

    name: str
    options: dict[str, Any]
    keys: Keys

    @property
    def label(self) -> str:
        """The name under which a target is published."""
        return str(self.options.get("as", self.name))


def items_of(document: Document, section: str) -> list[Item]:
    items = []
    for number, entry in enumerate(document.data[section]):
        pairs = list(entry.items()) if isinstance(entry, dict) else [(entry, None)]
        name, options = pairs[0] if len(pairs) == 1 else (None, None)
        if not isinstance(name, str) or not isinstance(options, dict | None):
            message = f"write each of the {section} as `- name` or as `- name: {{key: value}}`"
            if pairs[1:] and pairs[0][1] is None:
                message += f". Indent {pairs[1][0]} further than {pairs[0][0]}"
            raise document.error((section, number), message)
        items.append(Item(name, options or {}, (section, number, name)))
    return items
