"""Runs a file of the user's, and finds a function in it."""

import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gatecast_stages.errors import InputError, suggest


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the function of `file.py:function`."""
    file, _, function = reference.rpartition(":")
    if not file or not function.isidentifier():
        raise InputError(f'"{reference}" does not name a function. Write it as file.py:function')
    return file.replace("\\", "/"), function


def load_module(file: str) -> types.ModuleType:
    path = Path(file).expanduser().resolve()
    sys.path[:0] = [str(path.parent), os.getcwd()]
    # Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    module = types.ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules.setdefault(path.stem, module)
    # By the name that was given, so that the store notices a link which is pointed elsewhere.
    source = Path(file).expanduser().read_bytes()
    try:
        code = compile(source, path, "exec")
    except SyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: {error.msg}") from None
    exec(code, vars(module))
    return module


def load_function(reference: str) -> Callable[..., Any]:
    file, name = split_reference(reference)
    module = load_module(file)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        functions = (key for key, value in vars(module).items() if callable(value))
        raise InputError(f'{file} has no function "{name}". {suggest(name, functions)}')
    return function
