"""Serves a page its files on loopback, and takes the outputs that it posts."""

import os
import secrets
import shutil
import threading
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from pathlib import Path
from socketserver import ThreadingTCPServer

_HEADERS = {
    # Only an isolated page has a clock of 5 microseconds, and threads.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Content-Security-Policy": "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; "
    "connect-src 'self'; worker-src 'self'",
    "Cache-Control": "no-store",
}
_TYPES = {".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm"}


class Site(ThreadingTCPServer):
    """Serves `files` and nothing else, under a path that other users cannot guess."""

    daemon_threads = True

    def __init__(self, files: dict[str, Path | bytes]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.posted = files, bytearray()
        self.prefix = f"/{secrets.token_urlsafe()}/"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.prefix}"
        threading.Thread(target=self.serve_forever, args=(None,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Site
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        name = self.path.removeprefix(self.server.prefix)
        if name == self.path or (content := self.server.files.get(name)) is None:
            return self.send_error(404)
        with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file:
            self._begin(file.seek(0, os.SEEK_END), _TYPES.get(Path(name).suffix))
            file.seek(0)
            shutil.copyfileobj(file, self.wfile, 1 << 20)

    def do_POST(self) -> None:
        if self.path != f"{self.server.prefix}outputs":
            return self.send_error(404)
        self.server.posted = bytearray(self.rfile.read(int(self.headers["Content-Length"])))
        self._begin(0, None)

    def log_message(self, *_: object) -> None:
        """Keeps quiet, since the paths are secret."""

    def _begin(self, length: int, type: str | None) -> None:
        self.send_response(200)
        own = {"Content-Length": str(length), "Content-Type": type or "application/octet-stream"}
        for header in (_HEADERS | own).items():
            self.send_header(*header)
        self.end_headers()
