import asyncio
import sqlite3

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from gatecast.orchestration import second_tries


def post(refusals, status=503):
    """Gives the answer of a server that fails so often, and the bodies that reached it."""
    bodies = []

    async def echo(request):
        bodies.append(await request.body())
        if len(bodies) <= refusals:
            raise sqlite3.OperationalError("database is locked")
        return Response(bodies[-1], 201)

    handlers = {Exception: lambda *_: Response("busy", status)}
    app = Starlette(routes=[Route("/", echo, methods=["POST"])], exception_handlers=handlers)
    transport = httpx.ASGITransport(second_tries.trying_again(app), raise_app_exceptions=False)
    client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
    return asyncio.run(client.post("/", content=b"a state")), bodies


def test_a_request_that_met_a_locked_database_is_tried_again_with_its_body(monkeypatch):
    monkeypatch.setattr(second_tries, "PATIENCE_SECONDS", 600)
    response, bodies = post(refusals=2)
    assert (response.status_code, response.content) == (201, b"a state")
    assert bodies == [b"a state"] * 3


@pytest.mark.parametrize(("status", "patience"), [(503, 0), (500, 600)])
def test_a_lasting_refusal_and_other_errors_reach_the_client(monkeypatch, status, patience):
    monkeypatch.setattr(second_tries, "PATIENCE_SECONDS", patience)
    response, bodies = post(refusals=1, status=status)
    assert (response.status_code, response.text, len(bodies)) == (status, "busy", 1)
