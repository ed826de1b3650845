"""Has the local Prefect server try a request again at once, where it would answer 503.

SQLite refuses without waiting when a transaction that has read wants to write while another does.
The server's own recording of task runs often causes that, for some milliseconds. Prefect's client
(3.10) would send the same request again, but only after two seconds.
"""

import asyncio
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PAUSE_SECONDS = 0.05
PATIENCE_SECONDS = 2
"""A refusal after this long is passed on, and the client's own retries take over."""


def trying_again(app: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not await answered(scope, body, receive, send, deadline):
            await asyncio.sleep(PAUSE_SECONDS)

    async def answered(
        scope: Scope, body: bytes, receive: Receive, send: Send, deadline: float
    ) -> bool:
        unread, refused = [{"type": "http.request", "body": body}], False

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def unless_refused(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start":
                refused = message["status"] == 503 and time.monotonic() < deadline
            if not refused:
                await send(message)

        try:
            await app(dict(scope), replay, unless_refused)
        except Exception:  # Starlette raises an error again after it has answered for it.
            if not refused:
                raise
        return not refused

    return handle
