"""Has 100 MB of its own, and keeps as much again in the buffers of TCP connections to itself."""

import contextlib
import socket
import time

server = socket.create_server(("127.0.0.1", 0))
connections: list[socket.socket] = []
hidden = 0
while hidden < 100 << 20:
    connections += [socket.create_connection(server.getsockname()), server.accept()[0]]
    with contextlib.suppress(BlockingIOError):
        while True:
            hidden += connections[-1].send(bytes(1 << 16), socket.MSG_DONTWAIT)
table = b"x" * (100 << 20)
time.sleep(2)
print(int(input()) ** 0.5)
