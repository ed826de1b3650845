"""A toolchain's long-lived process, and the disposable children that do its work.

The worker imports the frameworks once and never runs a model, which keeps it safe to fork. Each
stage and each measurement gets a child of its own: a crash, a hang or a leak ends with that child,
and cold start and peak memory are real, yet nobody pays for an import twice.
"""

import errno
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from pydantic import validate_call

from gatecast_stages.catalog import resolve
from gatecast_stages.errors import GatecastError, reason_of
from gatecast_stages.worker.channel import Channel

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_caller: Channel | None = None


def report_progress(done: int, total: int | None) -> None:
    if _caller:
        _caller.send(progress=[done, total])


def report_note(text: str) -> None:
    """Shows a line in this run alone. A stage's warnings are stored, and shown at every reuse."""
    if _caller:
        _caller.send(note=text)


def start_afresh(log: str) -> None:
    """Readies a kept child for a stage. Graphs hold cycles, and with them weights."""
    _write_to(log)
    gc.collect()


def serve(descriptor: int) -> NoReturn:
    """Answer the orchestrator until it goes away, and then take every child along."""
    channel = Channel(descriptor)
    children: set[int] = set()
    with suppress(EOFError, ConnectionError):
        while True:
            request = channel.receive()
            if "preload" in request:
                _preload(request["preload"])
                channel.send()
            elif "fork" in request:
                children.add(pid := _fork(channel, request["fork"]))
                channel.send(pid=pid)
            elif request["end"] in children:
                children.remove(request["end"])
                channel.send(status=_end(request["end"]))
            else:  # The child of a worker that died.
                channel.send(status=-signal.SIGKILL)
    for pid in children:
        _end(pid)
    os._exit(0)


def _preload(modules: list[str]) -> None:
    gc.disable()  # Collections take a fifth of PyTorch's import, and free next to nothing.
    for module in modules:
        try:
            import_module(module)
        except Exception:
            _log_error()  # The child that needs the module meets the error again.
    gc.freeze()
    gc.enable()


def _fork(channel: Channel, log: str) -> int:
    descriptor, lifeline = channel.receive_descriptor(), channel.receive_descriptor()
    if pid := os.fork():
        os.close(descriptor)
        os.close(lifeline)
        with suppress(ProcessLookupError):
            os.setpgid(pid, pid)
        return pid
    try:
        channel.close()
        with suppress(OSError):  # When memory runs out, Linux takes this process before any other.
            Path("/proc/self/oom_score_adj").write_text("1000")
        _write_to(log)
        _answer_calls(Channel(descriptor))
    finally:
        os._exit(0)


def _write_to(log: str) -> None:
    with suppress(OSError), open(log, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _end(pid: int) -> int:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _answer_calls(channel: Channel) -> None:
    global _caller
    _caller = channel
    # A data loader's forks would hold the channel open, and so hide this process's crash.
    os.register_at_fork(after_in_child=_hang_up)
    while True:
        request = channel.receive()
        try:
            channel.send(result=_function(request["call"])(**request["arguments"]))
        except (Exception, SystemExit) as error:
            _log_error()
            channel.send(**_described(error))


def _hang_up() -> None:
    global _caller
    if _caller:
        _caller.close()
    _caller = None


def _log_error() -> None:
    with suppress(OSError):  # The error may be that the disk is full.
        traceback.print_exc()
        sys.stderr.flush()


def _described(error: BaseException) -> dict[str, str]:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            return {"no_room": str(cause)}
        cause = cause.__cause__ or cause.__context__
    ours = type(error).__module__ == GatecastError.__module__
    return {"error": _summary(error), "kind": type(error).__name__ if ours else "StageError"}


@cache
def _function(name: str) -> Any:
    return validate_call(resolve(name))


def _summary(error: BaseException) -> str:
    """One short line. Converters wrap the telling error in pages of advice, so take the root."""
    if isinstance(error, GatecastError):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {reason_of(error)}"
