"""Times models on a board, for `gate: {runtime: {board: {url: "http://localhost:8000"}}}`."""

from dataclasses import replace
from xmlrpc.client import ServerProxy

from gatecast_stages.options import Options
from gatecast_stages.options.runtime import Runtime, Setup


class Board(Options):
    url: str
    """Where the board's server answers."""


def on_the_board(setup: Setup, board: Board) -> Setup:
    return replace(
        setup,
        runner="stamps.board_runner:BoardRunner",
        location=board.url,
        fingerprint=ServerProxy(board.url).fingerprint,
    )


DECLARATIONS = (Runtime("board", ("ort",), Board, "ORT models: where to time them.", on_the_board),)
