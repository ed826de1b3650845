"""Starts headless Chromium, and calls it through the DevTools protocol on a private pipe."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from gatecast_stages.errors import StageError, reason_of

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--password-store=basic",
    "--use-mock-keychain",
    # No name resolves, so nothing that the flags below miss can leave this machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-quic",
    "--disable-sync",
    "--disable-features=MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,"
    # These start more processes, for a window that nobody sees.
    "SpareRendererForSitePerProcess,Translate,InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup",
    # V8 first compiles WebAssembly in haste, and in the background compiles again what it sees
    # run. MobileNetV2 then held a false level for 20 calls. These bring the same code sooner.
    "--js-flags=--wasm-sync-tier-up --wasm-tiering-budget=1000000",
    # A page that nobody looks at would be given less of the CPU.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
)
_WITH_GPU = ("--enable-gpu", "--enable-unsafe-webgpu", "--enable-features=Vulkan")
_WITHOUT_GPU = ("--disable-gpu", "--disable-software-rasterizer")
_ON_PIPES = 'exec "$@" 3<&0 4>&1 </dev/null >&2'
"""Chromium reads descriptor 3 and writes to 4. It exits when they close, as they do when we end."""
_SWEEP = 'read _; sleep 1; rm -rf -- "$1" || { sleep 5; rm -rf -- "$1"; }'
"""Removes the browser's folder once we have ended, which is mostly by SIGKILL."""
_LONGEST_FOLDER = 40
"""Chromium puts a socket into its temporary folder, and a socket's path must be short."""


class CrashError(StageError):
    """The browser or a page of it is gone."""


class Chromium:
    def __init__(self, program: str, gpu: bool) -> None:
        short = len(tempfile.gettempdir()) <= _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="gatecast-", dir=None if short else "/tmp")
        self._sweeper = subprocess.Popen(
            ["/bin/sh", "-c", _SWEEP, "sh", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        flags = [*_FLAGS, *(_WITH_GPU if gpu else _WITHOUT_GPU), f"--user-data-dir={folder}/data"]
        if os.geteuid() == 0:  # It does not start as root with its sandbox.
            flags.append("--no-sandbox")
        self._log = Path(folder, "log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _ON_PIPES, "sh", program, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # A profile under XDG_CONFIG_HOME would keep its caches in the user's ~/.cache.
                env=os.environ | {"TMPDIR": folder, "XDG_CONFIG_HOME": f"{folder}/config"},
            )
        self._ids, self._unread = count(1), b""
        self.version = str(self.call("Browser.getVersion")["product"]).replace("/", " ")

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def open(self, url: str) -> str:
        """Opens a page in a process of its own, and gives its session once it has loaded."""
        target = self.call("Target.createTarget", url="about:blank", newWindow=True)
        session = str(self.call("Target.attachToTarget", **target, flatten=True)["sessionId"])
        self.call("Inspector.enable", session)
        if error := self.call("Page.navigate", session, url=url).get("errorText"):
            raise StageError(f"the browser could not open a page on this machine: {error}")
        return session

    def close(self, session: str) -> None:
        with suppress(StageError):
            self.call("Page.close", session)

    def renderers(self) -> list[int]:
        """Lists the processes that run pages."""
        found = self.call("SystemInfo.getProcessInfo")["processInfo"]
        return [process["id"] for process in found if process["type"] == "renderer"]

    def call(self, method: str, session: str | None = None, /, **params: object) -> Any:
        assert self._process.stdin
        request = {"id": next(self._ids), "method": method, "params": params}
        request |= {"sessionId": session} if session else {}
        with suppress(BrokenPipeError):  # The read then finds that it has gone.
            self._process.stdin.write(json.dumps(request).encode() + b"\0")
            self._process.stdin.flush()
        while (reply := self._receive()).get("id") != request["id"]:
            crashed = reply.get("method") == "Inspector.targetCrashed"
            if crashed and reply.get("sessionId") == session:
                raise CrashError("the browser's page crashed, most often for want of memory")
        if "error" in reply:
            raise CrashError(f"the browser refused {method}: {reply['error']['message']}")
        return reply["result"]

    def _receive(self) -> Any:
        assert self._process.stdout
        while b"\0" not in self._unread:
            if not (part := os.read(self._process.stdout.fileno(), 1 << 20)):
                status, lines = self._process.wait(), self._log.read_text(errors="replace")
                fatal = [line for line in lines.splitlines() if "FATAL" in line]
                last = reason_of(" ".join(fatal or lines.splitlines()[-3:]))
                raise CrashError(f"the browser exited with status {status}: {last}")
            self._unread += part
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
