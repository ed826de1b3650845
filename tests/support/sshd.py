"""A real OpenSSH server on loopback, with keys and a client's config of its own."""

import getpass
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.programs import program


class Sshd:
    """`board` is its name. `slow-board` adds 100 ms each way, `stranger` has a host key that is
    not known, and `locked` offers a key that the server does not take."""

    def __init__(self, folder):
        self._program, self.folder = program("sshd", "/usr/sbin/sshd"), folder
        self.far = folder / "it's a $far folder"
        for key in ("host", "user", "other"):
            command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(command, check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "home").mkdir()
        (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            PermitUserRC no
            SetEnv HOME={folder}/home
            ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"
        """)
        relay = Path(__file__).with_name("slow_link.py")
        (folder / "config").write_text(f"""
            Host slow-board
                ProxyCommand "{sys.executable}" -IS "{relay}" {self.port} 0.1
            Host stranger
                HostKeyAlias stranger
            Host locked
                IdentityFile {folder}/other
            Host * !locked
                IdentityFile {folder}/user
            Host *
                HostName 127.0.0.1
                Port {self.port}
                User {getpass.getuser()}
                HostKeyAlias board
                IdentitiesOnly yes
                IdentityAgent none
                UserKnownHostsFile {folder}/known
                GlobalKnownHostsFile /dev/null
        """)
        self._process = None

    def key(self, host="board", **more):
        """The value of `gate.runtime.ssh`."""
        own = {"config": str(self.folder / "config"), "folder": str(self.far)}
        return {"host": host, "python": os.path.realpath(sys.executable), **own, **more}

    def start(self):
        if self._process and self._process.poll() is None:
            return
        if os.geteuid() == 0:  # A server that root runs insists on it.
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        log = self.folder / "log"
        log.write_text("")
        command = [self._program, "-D", "-f", self.folder / "sshd_config", "-E", log]
        self._process = subprocess.Popen(command)
        while "Server listening" not in log.read_text():
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.01)

    def kill(self):
        """Kills the server and its connections, and nothing that those have started."""
        if self._process.poll() is not None:
            return
        server = psutil.Process(self._process.pid)
        for process in (server, *server.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if process.name().startswith("sshd"):
                    process.kill()
        self._process.wait()

    def started(self):
        """The processes that its connections have started."""
        found = psutil.Process(self._process.pid).children(recursive=True)
        return [process for process in found if not _name(process).startswith("sshd")]


def _name(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return "sshd"


def outliving(processes, seconds=20):
    """Those of the processes that still run after a while."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while (left := list(filter(runs, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return left
