"""Asks the board for timings, and leaves the outputs to this machine."""

import io
from xmlrpc.client import ServerProxy

import numpy as np

from stamps.ort import OrtRunner


class BoardRunner(OrtRunner):
    runtime = "onnxruntime on the board"

    def time(self, inputs, calls):
        np.savez(arrays := io.BytesIO(), *inputs)
        board = ServerProxy(self.settings.options["board"]["url"])
        return board.time(self.path.read_bytes(), self.settings.threads, arrays.getvalue(), calls)
