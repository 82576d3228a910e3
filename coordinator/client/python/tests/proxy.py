"""A TCP proxy in front of the coordinator, which breaks what a test tells it to."""

import json
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit


@dataclass
class Fault:
    """What happens to the next requests whose method and path match."""

    pattern: str
    times: int
    answer: bytes | None = None  # is given in the coordinator's place
    hold: bool = False  # the coordinator's answer never comes, and the connection stays; otherwise it breaks
    after_bytes: int = 0  # of the answer pass first
    sent_bytes: int | None = None  # the connection breaks once the client has sent so many
    happened: threading.Event = field(default_factory=threading.Event)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, coordinator: str) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.address = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[str] = []  # as "POST /run"
        self._port = urlsplit(coordinator).port
        self._faults: list[Fault] = []
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.cut()
        self.server_close()

    def drop_answer(self, pattern: str, times: int = 1, after_bytes: int = 0) -> None:
        self._faults.append(Fault(pattern, times, after_bytes=after_bytes))

    def cut_request(self, pattern: str, after_bytes: int) -> None:
        self._faults.append(Fault(pattern, 1, after_bytes=sys.maxsize, sent_bytes=after_bytes))

    def hold_answer(self, pattern: str, times: int = 1, after_bytes: int = 0) -> threading.Event:
        self._faults.append(fault := Fault(pattern, times, hold=True, after_bytes=after_bytes))
        return fault.happened

    def answer(self, pattern: str, status: int, body: object, times: int = 1, headers: str = "") -> None:
        content = body if isinstance(body, str) else json.dumps(body)
        # On a connection that stayed, the next request could arrive in one piece with this one's body, and go unnoticed.
        answer = f"HTTP/1.1 {status} Made Up\r\nConnection: close\r\nContent-Length: {len(content)}\r\n{headers}\r\n{content}"
        self._faults.append(Fault(pattern, times, answer.encode()))

    def count(self, pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, request)) for request in self.requests)

    def cut(self) -> None:
        _shut(*self._sockets)

    def heal(self) -> None:
        """Ends all faults, and the connections that they hold."""
        with self._lock:
            self._faults.clear()
        self.cut()

    def finish_request(self, client: socket.socket | tuple[bytes, socket.socket], address: object) -> None:
        assert isinstance(client, socket.socket)
        fault: Fault | None = None
        passed = 0

        def pass_request(data: bytes) -> None:
            nonlocal fault, passed
            if line := re.match(rb"([A-Z]+) /api/v1(/[^? ]*)\S* HTTP/1.1\r\n", data):
                fault, passed = self._fault_of(f"{line[1].decode()} {line[2].decode()}"), 0
                if fault and fault.answer:
                    client.sendall(fault.answer)
            if fault and fault.sent_bytes is not None:
                coordinator.sendall(data[:fault.sent_bytes])
                fault.sent_bytes -= len(data)
                if fault.sent_bytes <= 0:
                    _shut(client, coordinator)
            elif not (fault and fault.answer):
                coordinator.sendall(data)

        def pass_answer(data: bytes) -> None:
            nonlocal passed
            passed += len(data)
            if not fault or passed <= fault.after_bytes:
                return client.sendall(data)
            client.sendall(data[:max(len(data) - (passed - fault.after_bytes), 0)])
            fault.happened.set()
            if not fault.hold:
                _shut(client, coordinator)

        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self._port)) as coordinator:
            self._sockets += client, coordinator
            for each in client, coordinator:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = threading.Thread(target=_pump, args=[coordinator, pass_answer, client], daemon=True)
            answers.start()
            _pump(client, pass_request, coordinator)
            answers.join()

    def _fault_of(self, request: str) -> Fault | None:
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                if fault.times and re.fullmatch(fault.pattern, request):
                    fault.times -= 1
                    return fault
        return None


def _pump(source: socket.socket, forward: Callable[[bytes], None], other: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            forward(data)
    _shut(source, other)


def _shut(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
