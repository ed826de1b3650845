"""An ssh ProxyCommand that delays each direction: `slow_link.py PORT SECONDS`."""

import os
import queue
import socket
import sys
import threading
import time

server, delay = socket.create_connection(("127.0.0.1", int(sys.argv[1]))), float(sys.argv[2])
server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def take(read, line):
    try:
        while data := read(1 << 18):
            line.put((time.monotonic() + delay, data))
    finally:
        line.put((0, b""))


def give(write, line):
    try:
        for due, data in iter(line.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            write(data)
    finally:
        os._exit(0)


def print_bytes(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


for read, write in ((lambda size: os.read(0, size), server.sendall), (server.recv, print_bytes)):
    line = queue.SimpleQueue()
    threading.Thread(target=take, args=(read, line)).start()
    threading.Thread(target=give, args=(write, line)).start()
