"""Calls a function of the user's, and notes every file that its result may depend on."""

import hashlib
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.user_code.environment import digest_variable, is_credential

variables_read: set[str] = set()
"""The environment variables that the user's code has read in this process, credentials apart."""
files_missed: set[Path] = set()
"""The files that it has looked for in vain. Its result may change when one appears."""

_LOOKUP = type(os.environ).__getitem__.__code__
_BETWEEN = {os.getenv.__code__, os.environ.get.__code__, os.environ.__contains__.__code__}
_PATHLIB = Path.open.__code__.co_filename
_PROBES = ("exists", "isfile", "isdir", "is_file", "is_dir")


def split_reference(reference: str) -> tuple[str, str]:
    """The file and the function of `file.py:function`."""
    file, _, function = reference.rpartition(":")
    if not file or not function.isidentifier():
        raise InputError(f'"{reference}" does not name a function. Write it as file.py:function')
    return file.replace("\\", "/"), function


def load_function(reference: str) -> Callable[..., Any]:
    file, name = split_reference(reference)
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
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        functions = (key for key, value in vars(module).items() if callable(value))
        raise InputError(f'{file} has no function "{name}". {suggest(name, functions)}')
    return function


@contextmanager
def recording_reads(reads: set[Path], ignore: tuple[Path, ...] = ()) -> Iterator[None]:
    """Add to `reads` the files that the block opens and the folders it lists, toolchain apart."""
    seen: set[str] = set()
    written: set[str] = set()
    listed: set[str] = set()
    sought: set[str] = set()
    active = True
    modules_before = set(sys.modules)

    def note(path: object, among: set[str] = seen) -> None:
        if active and type(path) in (str, type(Path())):
            among.add(os.path.abspath(str(path)))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if active and event == "open" and isinstance(arguments[0], str | os.PathLike):
            writes = arguments[2] & (os.O_WRONLY | os.O_TRUNC)
            (written if writes else seen).add(os.path.abspath(arguments[0]))
            if not writes and is_own(sys._getframe(1)):
                note(arguments[0], sought)
        elif active and event in ("os.listdir", "os.scandir"):
            importing = "importlib" in sys._getframe(1).f_code.co_filename
            if not importing and isinstance(folder := arguments[0] or ".", str | os.PathLike):
                listed.add(os.path.abspath(folder))

    # TorchScript, HDF5 and others open files in native code, which raises no audit event. So a
    # path that the user's code hands to a library, or holds in a variable, counts as read.
    def on_call(frame: types.FrameType, *_: object) -> Any:
        if frame.f_code is _LOOKUP and is_own(frame.f_back):
            if not is_credential(name := str(frame.f_locals["key"])):
                variables_read.add(name)
        elif frame.f_back and not frame.f_back.f_code.co_filename.startswith(installed):
            on_return(frame)
            for value in frame.f_locals.values() if frame.f_code.co_name in _PROBES else ():
                note(value, sought)
        if frame.f_code.co_filename.startswith(installed):
            return None
        frame.f_trace_lines = False
        return on_return

    def is_own(frame: types.FrameType | None) -> bool:
        """Whether the user's code made this call, if need be through `os.getenv` or `Path`."""
        while frame and (frame.f_code in _BETWEEN or frame.f_code.co_filename == _PATHLIB):
            frame = frame.f_back
        return frame is not None and not frame.f_code.co_filename.startswith(installed)

    def on_return(frame: types.FrameType, *_: object) -> None:
        for value in (*frame.f_locals.values(), *frame.f_code.co_consts):
            note(value)

    libraries = (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        str(Path(__file__).parents[1]),
    )
    installed = ("<", *(os.path.join(folder, "") for folder in libraries))
    _watch_safetensors(note)
    sys.addaudithook(audit)
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)
        for name in set(sys.modules) - modules_before:
            note(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        active = False
    outside = (*installed, "/proc/", "/sys/", "/dev/", *map(str, ignore))
    reads.update(
        Path(path)
        for path in seen - written
        if not path.startswith(outside) and not path.endswith(".pyc") and os.path.isfile(path)
    )
    # A folder that was only looked for counts as listed, so that its removal is noticed.
    folders = (os.path.join(path, "") for path in listed | sought if os.path.isdir(path))
    reads.update(Path(folder) for folder in folders if not folder.startswith(outside))
    missed = (path for path in sought - written if not os.path.exists(path))
    files_missed.update(Path(path) for path in missed if not path.startswith(outside))


def digests_of(reads: set[Path]) -> tuple[str, ...]:
    """Of all that the user's code was seen to depend on. Paths count from the config's folder."""

    def digest(path: Path) -> str:
        found: object = None
        if path.is_dir():
            found = names_in(path)
        elif path.is_file():
            with path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(ascii((os.path.relpath(path), found)).encode()).hexdigest()

    paths = sorted(map(digest, reads | files_missed))
    return (*paths, *map(digest_variable, sorted(variables_read)))


def names_in(folder: Path) -> list[str]:
    """What a listing counts as. Any other Python process may add the bytecode's folder."""
    return sorted(set(os.listdir(folder)) - {"__pycache__"})


def _watch_safetensors(note: Callable[[object], None]) -> None:
    """Libraries work out these paths themselves, as `from_pretrained(folder)` does."""
    with suppress(ImportError):
        from safetensors import safe_open as original

        class Watched:
            def __new__(cls, filename: object, *arguments: Any, **keywords: Any) -> Any:
                note(filename)
                return original(filename, *arguments, **keywords)

        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType and vars(module).get("safe_open") is original:
                vars(module)["safe_open"] = Watched
