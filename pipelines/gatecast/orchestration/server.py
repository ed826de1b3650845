"""A local Prefect server, in a process that ends with the one that started it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from gatecast.orchestration import API_URL
from gatecast.system.home import home
from gatecast_stages.errors import InputError, StageError

HOST = "127.0.0.1"
START_SECONDS = 300
"""How long a server may take to answer. Its first start migrates a new database."""


@contextmanager
def local_server(port: int) -> Iterator[str]:
    """Runs a server, and gives its API's address once it answers. Port 0 takes any free one."""
    folder = home() / "prefect"
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "server.log"
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another with "
            f"--port, or, if a Prefect server is there, export {API_URL}=http://{HOST}:{port}/api"
        ) from None
    port = listener.getsockname()[1]
    url = f"http://{HOST}:{port}/api"
    settings = {
        API_URL: url,
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    with listener, log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | settings,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # After Ctrl-C, the runs still have to report their end.
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise StageError(f"the Prefect server did not start. Its log is {log}")
            time.sleep(0.2)
        yield url
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=10)
        process.kill()
        process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _answers(url: str) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(f"{url}/health", timeout=5, trust_env=False).is_success
    return False


def _serve(descriptor: int) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    from gatecast.orchestration.guard import guarded
    from gatecast.orchestration.second_tries import trying_again

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    app = guarded(trying_again(create_app(final=True)))
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
