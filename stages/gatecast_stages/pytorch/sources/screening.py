"""Refuses a PyTorch archive that holds more than a model, unless the config trusts it.

`torch.export.load` unpickles, evaluates and executes parts of its file, and TorchScript can read
and write files. So both are read as plain data first, and must hold only what a model needs.
"""

import ast
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gatecast_stages.errors import InputError, untrusted

_PLAIN_MEMBER = re.compile(
    r"archive_(format|version)|byteorder|\.data/\w+|extra/.*|models/model\.json"
    r"|data/(weights/weight|constants/tensor)_\d+|data/(weights|constants)/model_\w+_config\.json"
    r"|data/sample_inputs/model\.pt"
)
_OP = re.compile(
    r"torch\.ops\.(aten|prims|quantized_decomposed|higher_order|torchvision)(\.\w+){1,2}"
    r"|(_operator|math|torch)\.(add|sub|mul|mod|pow|neg|pos|eq|ne|l[te]|g[te]|and_|or_|trunc"
    r"|floordiv|truediv|[lr]shift|getitem|ceil|floor|_?sym_[a-z]+)"
)
_REACHES_OUT = re.compile(r"\b(torch|ops\.\w+|aten)\.(save|from_file|PythonOp)\b")
_LITERAL = re.compile(r"[a-z]+\d+|[\d.e+-]+|True|False")
_NEVER_RUN = ("metadata", "guards_code", "as_string", "as_strings", "torch_version")
_SHAPE_FUNCTIONS = {
    "Symbol", "Integer", "Rational", "Float", "Add", "Mul", "Pow", "Max", "Min", "Mod", "FloorDiv",
    "CeilDiv", "CleanDiv", "PythonMod", "IntTrueDiv", "FloatTrueDiv", "TruncToInt", "FloorToInt",
    "CeilToInt", "ToFloat", "Equality", "Unequality", "LessThan", "GreaterThan", "StrictLessThan",
    "StrictGreaterThan", "And", "Or", "Not", "true", "false",
}  # fmt: skip


def members(path: Path, name: str) -> Iterator[tuple[str, Callable[[], bytes]]]:
    """Yields each member's path under the archive's top folder, with a function that reads it."""

    def read(archive: zipfile.ZipFile, member: str) -> bytes:
        try:
            return archive.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{name} is damaged: {error}") from None

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if len({member.lower() for member in names}) < len(names):
                raise untrusted(name, "has two members of one name")
            yield from ((n.partition("/")[2] or n, partial(read, archive, n)) for n in names)
    except zipfile.BadZipFile:
        raise InputError(f"{name} is cut short, or is not a PyTorch archive") from None


def screen_torchscript(path: Path, name: str) -> None:
    for member, read in members(path, name):
        code = read().decode(errors="replace") if member.endswith(".py") else ""
        if found := _REACHES_OUT.search(code):
            raise untrusted(name, f"calls {found[0]}")


def screen_program(path: Path, name: str) -> None:
    for member, read in members(path, name):
        if not _PLAIN_MEMBER.fullmatch(member):
            raise untrusted(name, f"holds {member}")
        if member.startswith("extra/"):
            continue
        if member.endswith(".json"):
            try:
                finding = next(_findings(json.loads(read()), ""), None)
            except (ValueError, RecursionError):
                raise InputError(f"{name} is damaged: {member} is not JSON") from None
            if finding:
                raise untrusted(name, f"holds {finding[:80]}")
        elif member.endswith(".pt") and (data := read()):
            try:
                torch.load(io.BytesIO(data), weights_only=True)
            except Exception:
                raise untrusted(name, "has pickled example inputs") from None


def _findings(value: Any, key: str) -> Iterator[str]:
    """Yields what is more than plain data or a name, since names end up in generated code."""
    if key in _NEVER_RUN:
        return
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _findings(inner, "")
            # Under these, the keys are the model's own, and so say nothing of what they hold.
            yield from _findings(item, "entry" if key.endswith(("_values", "config")) else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _findings(item, key)
    elif key == "use_pickle" and value:
        yield "pickled tensors"
    elif isinstance(value, str) and not _is_plain(value, key):
        yield f'the {key or "name"} "{value}"'


def _is_plain(text: str, key: str) -> bool:
    if key in ("target", "as_operator"):
        return bool(_OP.fullmatch(text)) and not _REACHES_OUT.search(text)
    if key == "expr_str":
        return _is_shape(text)
    if key in ("in_spec", "out_spec"):
        # Only these two make the reader import a module that the file names.
        return not re.search(r"defaultdict|__enum__|\\u00[5-7]", text)
    return bool(re.fullmatch(r"[\w.]*" if key else r"[\w.+*/ -]*", text))  # A key may be `2*s0`.


def _is_shape(text: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError:
        return False
    allowed = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.UnaryOp, ast.USub)
    return all(
        isinstance(node, allowed)
        or (isinstance(node, ast.Name) and node.id in _SHAPE_FUNCTIONS)
        or (isinstance(node, ast.Constant) and _LITERAL.fullmatch(str(node.value)))
        for node in nodes
    )
