"""Waiting for processes, and finding those that stayed behind."""

import signal
import subprocess
import sys
import time

import psutil


def eventually(condition, seconds=600):
    """Long by default, since the first test on a machine installs a toolchain."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def working_in(folder):
    """A run's workers, and all that they start, have the project as their working directory."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder.resolve())]


def start(project, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "gatecast", *map(str, arguments)],
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
