"""The script that the board runs, with a port as its argument.

It listens on loopback alone, so reach it through `ssh -L`.
"""

import io
import platform
import sys
import timeit
from functools import cache
from xmlrpc.server import SimpleXMLRPCServer

import numpy as np
import onnxruntime as ort


@cache
def load(model, threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options)


def time(model, threads, arrays, calls):
    session, inputs = load(model, threads), np.load(io.BytesIO(arrays)).values()
    named = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return timeit.repeat(lambda: session.run(None, named), number=1, repeat=calls)


def serve(port):
    server = SimpleXMLRPCServer(("127.0.0.1", port), logRequests=False, use_builtin_types=True)
    server.register_function(time)
    server.register_function(lambda: f"{platform.node()} {ort.__version__}", "fingerprint")
    return server


if __name__ == "__main__":
    serve(int(sys.argv[1])).serve_forever()
