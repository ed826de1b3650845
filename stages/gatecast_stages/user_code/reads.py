"""Notes every file and variable that a result of the user's code may depend on, and hashes them."""

import hashlib
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from gatecast_stages.user_code.environment import digest_variable, is_credential

variables_read: set[str] = set()
"""The environment variables that the user's code has read in this process, credentials apart."""

_LOOKUP = type(os.environ).__getitem__.__code__
_BETWEEN = {os.getenv.__code__, os.environ.get.__code__, os.environ.__contains__.__code__}
_PATHLIB = Path.open.__code__.co_filename
_PROBES = ("exists", "isfile", "isdir", "is_file", "is_dir")


@contextmanager
def recording_reads(reads: set[Path], ignore: tuple[Path, ...] = ()) -> Iterator[None]:
    """Add to `reads` the paths that the block opens, lists or looks for, toolchain apart."""
    seen, sought, written = set[str](), set[str](), set[str]()
    modules_before = set(sys.modules)

    def note(path: object, among: set[str] = seen) -> None:
        if type(path) in (str, type(Path())):
            among.add(os.path.abspath(str(path)))

    def audit(event: str, arguments: tuple[Any, ...], caller: types.FrameType) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            writes = arguments[2] & (os.O_WRONLY | os.O_TRUNC)
            (written if writes else seen).add(os.path.abspath(arguments[0]))
            if not writes and is_own(caller):
                note(arguments[0], sought)
        elif event != "open":
            importing = "importlib" in caller.f_code.co_filename
            if not importing and isinstance(folder := arguments[0] or ".", str | os.PathLike):
                sought.add(os.path.abspath(folder))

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
    _watch_safetensors()
    _listeners().append(audit)
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)
        for name in set(sys.modules) - modules_before:
            note(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        _listeners().remove(audit)
    outside = (*installed, "/proc/", "/sys/", "/dev/", *map(str, ignore))
    # What was sought counts even as a folder or as nothing, so that any change there is noticed.
    for path in {*filter(os.path.isfile, seen), *sought} - written:
        if not os.path.join(path, "").startswith(outside) and not path.endswith(".pyc"):
            reads.add(Path(path))


def digest_read(path: Path, digest_file: Callable[[Path], str] | None = None) -> str:
    """Hash a file's content or a folder's listing. `digest_file` may know a file's digest."""
    if path.is_dir():  # Any other Python process may add the bytecode's folder.
        names = sorted(set(os.listdir(path)) - {"__pycache__"})
        return hashlib.sha256(ascii(names).encode()).hexdigest()
    if not path.is_file():
        return "absent"
    if digest_file:
        return digest_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests_of(reads: set[Path]) -> tuple[str, ...]:
    """Hash all that was seen to be read, with its path from the config's folder."""
    paths = (ascii((os.path.relpath(path), digest_read(path))).encode() for path in reads)
    digests = sorted(hashlib.sha256(path).hexdigest() for path in paths)
    return (*digests, *map(digest_variable, sorted(variables_read)))


@cache
def _listeners() -> list[Callable[..., None]]:
    """Those that are told of each file that is opened. An audit hook itself cannot be removed."""
    listeners: list[Callable[..., None]] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        for listener in listeners if event in ("open", "os.listdir", "os.scandir") else ():
            listener(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
    return listeners


@cache
def _watch_safetensors() -> None:
    """Report these files as native code opens them. A library may work out their paths itself."""
    with suppress(ImportError):
        from safetensors import safe_open as original

        class Watched:
            def __new__(cls, filename: object, *arguments: Any, **keywords: Any) -> Any:
                sys.audit("open", filename, "r", os.O_RDONLY)
                return original(filename, *arguments, **keywords)

        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType and vars(module).get("safe_open") is original:
                vars(module)["safe_open"] = Watched
