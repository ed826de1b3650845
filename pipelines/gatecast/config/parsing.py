"""Parses YAML, within limits that no real config comes near."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.scanner import RoundTripScanner

from gatecast_stages.errors import InputError

MAX_BYTES = 256 << 10
MAX_VALUES = 100_000
MAX_TEXT = 10 * MAX_BYTES
MAX_DEPTH = 32

_REMEDIES = (
    ("'\\t'", "Indent with spaces, not tabs"),
    ("cannot start any token", "Remove it, or put the value in quotes"),
    ("mapping values are not allowed", "Check the indentation, and a space after each colon"),
    ("duplicate key", "Remove one"),
    ("escape character", "Put a path with backslashes in single quotes"),
    ("hexdecimal numbers", "Put a path with backslashes in single quotes"),
    ("unacceptable character", "Save the config as UTF-8 text"),
    ("undefined alias", "Put a value that starts with * in quotes"),
    ("alphabetic or numeric", "Put a value that starts with * or & in quotes"),
    ("another document", "Keep one config in each file"),
)


class _ShallowScanner(RoundTripScanner):
    """Looking ahead over open brackets takes quadratic time, so they are counted as they come."""

    def fetch_flow_collection_start(self, *arguments: Any, **keywords: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*arguments, **keywords)


def parse_yaml(text: bytes | str, name: str) -> Any:
    """Parses YAML 1.2, in which `no` is a word, `1e-3` a number, and a repeated key an error."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{name}:1: this is over {MAX_BYTES >> 10} KiB, the limit for a config")
    yaml = YAML()
    yaml.Scanner = _ShallowScanner
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_extent(root, name)
        return yaml.constructor.construct_document(root)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        remedy = next((f". {advice}" for sign, advice in _REMEDIES if sign in problem), "")
        raise InputError(f"{name}:{mark.line + 1 if mark else 1}: {problem}{remedy}") from None
    except (ValueError, TypeError, LookupError, AssertionError, ArithmeticError) as error:
        # The parser's own errors for a date such as 2027-13-01, or for `!!int x`.
        raise InputError(f"{name}:1: cannot read a value: {error}. Put it in quotes") from None
    except RecursionError:
        raise InputError(f"{name}:1: values are nested over {MAX_DEPTH} deep") from None


def _check_extent(root: Node, name: str) -> None:
    """Refuses a config that is too large or deep once its aliases are written out. It runs before
    any value is built, since merges and keys expand too."""
    values = characters = 0
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            paired = isinstance(node, MappingNode)
            inner = [part for pair in node.value for part in pair] if paired else node.value
            values += len(inner)
            pending += ((part, depth + 1) for part in inner)
        if depth > MAX_DEPTH:
            problem = f"values are nested over {MAX_DEPTH} deep"
        elif values > MAX_VALUES or characters > MAX_TEXT:
            problem = f"this expands to over {MAX_VALUES} values or {MAX_TEXT} characters"
        else:
            continue
        raise InputError(f"{name}:{node.start_mark.line + 1}: {problem}")
