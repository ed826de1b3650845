"""Resolves the lock files again. Further arguments go to `uv pip compile`."""

import subprocess
import sys

from uv import find_uv_bin

from gatecast.workers.toolchains import EXCLUDES, Toolchain
from gatecast.workers.web_toolchain import npm_command
from gatecast_stages.browser.libraries import LOCK
from gatecast_stages.catalog import declared
from gatecast_stages.stage import Lock

for lock in declared(Lock):
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--universal", "--no-header"]
    command += ["--no-annotate", "--python-version", lock.pythons[0], *EXCLUDES, *sys.argv[1:]]
    path = Toolchain(lock.name).lock_file
    subprocess.run([*command, path.with_suffix(".in"), "--output-file", path], check=True)

only_the_lock = ("--package-lock-only", "--omit-lockfile-registry-resolved")
subprocess.run(npm_command(LOCK.parent, "install", *only_the_lock), check=True)
