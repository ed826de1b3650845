"""Calls a function of the user's, and notes every file that its result may depend on."""

import os
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gatecast_stages.errors import InputError, suggest


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the function of `file.py:function`."""
    file, _, function = reference.rpartition(":")
    if not file or not function.isidentifier():
        raise InputError(f'"{reference}" does not name a function. Write it as file.py:function')
    return file, function


def load_function(reference: str) -> Callable[..., Any]:
    file, name = split_reference(reference)
    path = Path(file).expanduser().resolve()
    sys.path[:0] = [str(path.parent), os.getcwd()]
    # Bytecode is checked by size and whole seconds, so it can outlive a quick edit.
    sys.dont_write_bytecode = True
    module = types.ModuleType(path.stem)
    module.__file__ = str(path)
    sys.modules.setdefault(path.stem, module)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        functions = (key for key, value in vars(module).items() if callable(value))
        raise InputError(f'{file} has no function "{name}". {suggest(name, functions)}')
    return function


@contextmanager
def recording_reads(reads: set[Path], ignore: tuple[Path, ...] = ()) -> Iterator[None]:
    """Add to `reads` the files that the block looks at, toolchain apart."""
    seen: set[str] = set()
    active = True
    modules_before = set(sys.modules)

    def note(path: object) -> None:
        if active and isinstance(path, str | os.PathLike):
            seen.add(os.path.abspath(path))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_TRUNC:
            note(arguments[0])

    def watch(frame: types.FrameType, event: str, _: object) -> None:
        # safetensors and TorchScript open files in native code, which raises no audit event.
        # A path that the user's code holds in a variable, or hands to a library, counts as read.
        caller = frame.f_back
        if event == "call" and caller and not caller.f_code.co_filename.startswith(installed):
            for value in frame.f_locals.values():
                note(value)
        elif event == "c_call" and not frame.f_code.co_filename.startswith(installed):
            for value in (*frame.f_locals.values(), *frame.f_code.co_consts):
                note(value)

    installed = ("<", sys.prefix, sys.base_prefix, str(Path(__file__).parent))
    sys.addaudithook(audit)
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        for name in set(sys.modules) - modules_before:
            note(vars(sys.modules[name]).get("__file__") if sys.modules[name] else None)
        active = False
    outside = (*installed, "/proc/", "/sys/", "/dev/", *map(str, ignore))
    reads.update(
        Path(path)
        for path in seen
        if not path.startswith(outside) and not path.endswith(".pyc") and os.path.isfile(path)
    )
