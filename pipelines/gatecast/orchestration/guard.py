"""Keeps web pages away from a Prefect server that has no authentication.

Whoever can call the API can run code on its workers, and a browser lets any page send requests
to loopback. CORS would only hide the answers, and does not apply to web sockets.
"""

from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost")


def is_allowed(headers: Mapping[str, str]) -> bool:
    host = headers.get("host", "")
    link = headers.get("sec-fetch-dest") == "document"  # Following a link to the UI, in no frame.
    return (
        host.partition(":")[0] in LOOPBACK  # Any other name is DNS rebinding.
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and (link or headers.get("sec-fetch-site", "none") in ("none", "same-origin"))
    )


def guarded(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or is_allowed(Headers(scope=scope)):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            refusal = PlainTextResponse("This server takes no requests from other sites.", 403)
            await refusal(scope, receive, send)

    return handle
