"""Wherever a call is cancelled, it ends and leaves no socket or file open. The server here only has to answer."""

import asyncio
import itertools
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from helpers import PATIENCE
from websockets.server import ServerProtocol

import nereus

Call = Callable[[nereus.AsyncClient], Coroutine[Any, Any, object]]


class Answering(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if b"Upgrade: websocket" in data:
            (websocket := ServerProtocol()).receive_data(data)
            websocket.send_response(websocket.accept(websocket.events_received()[0]))  # type: ignore[arg-type]
            websocket.send_text(b'{"type": "start", "stdinOffset": 0}')
            self.transport.writelines(websocket.data_to_send())
        elif b" HTTP/1.1\r\n" in data:
            body = b'{"runners": [], "executionId": "e"}'
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def descriptors() -> set[str]:
    targets = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # it was closed meanwhile
            targets.add(os.readlink(path))
    return targets


@asynccontextmanager
async def serving(scheme: str, protocol: type[Answering] = Answering) -> AsyncIterator[str]:
    """It shares the client's loop, so that each turn of the loop is the same moment of a call in every run."""
    tls = None
    if scheme == "https":
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(os.environ["TEST_TLS_CACERT"], os.environ["TEST_TLS_KEY"])
    async with await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", 0, ssl=tls) as server:
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def turns(count: int) -> None:
    for _ in range(count):
        await asyncio.sleep(0)


async def list_runners(client: nereus.AsyncClient) -> None:
    for outcome in await asyncio.gather(client.runners(), client.runners(), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def start_program(client: nereus.AsyncClient) -> None:
    async with (await client.get_runner("r")).start("true"):
        pass


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("call", [list_runners, start_program])
@pytest.mark.parametrize("repeatedly", [False, True])
def test_a_call_that_is_cancelled_at_each_turn_of_the_loop(scheme: str, call: Call, repeatedly: bool) -> None:
    async def main() -> None:
        async with serving(scheme) as address:
            client, before = nereus.AsyncClient(address, ca_cert=os.environ["TEST_TLS_CACERT"], retry_for=0), descriptors()
            for turn in itertools.count():
                task = asyncio.create_task(call(client))
                await turns(turn)
                if finished := task.done():
                    task.result()
                else:
                    while task.cancel() and repeatedly:
                        await turns(1)
                    await asyncio.wait([task])
                    assert task.cancelled(), f"the cancellation at turn {turn} was lost"
                await client.close()
                await until_closed(before, f"at turn {turn}")
                if finished:
                    return

    asyncio.run(main())


async def until_closed(before: set[str], when: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while left := descriptors() - before:
        assert time.monotonic() < deadline, f"{left} stayed open {when}"
        await turns(10)


@pytest.mark.parametrize("kept", [True, False])
def test_a_client_that_is_never_closed_ends_with_its_loop(kept: bool) -> None:
    clients: list[nereus.AsyncClient] = []

    async def main() -> None:
        clients.append(nereus.AsyncClient(os.environ["TEST_TLS_ADDR"], ca_cert=os.environ["TEST_TLS_CACERT"]))
        await (clients[0] if kept else clients.pop()).runners()

    before = descriptors()
    for _ in range(2):
        asyncio.run(main())
        assert descriptors() <= before


def test_a_client_that_is_dropped_is_closed() -> None:
    async def main() -> None:
        async with serving("http") as address:
            before = descriptors()
            await nereus.AsyncClient(address).runners()
            await until_closed(before, "without its client")

    asyncio.run(main())


def test_a_tls_handshake_that_gets_no_answer() -> None:
    async def main() -> None:
        with socket.create_server(("127.0.0.1", 0)) as silent:
            client, before = nereus.AsyncClient(f"https://127.0.0.1:{silent.getsockname()[1]}", timeout=0.02, retry_for=0), descriptors()
            with pytest.raises(nereus.ConnectionFailed, match="cannot reach"):
                await client.runners()
            await until_closed(before, "after the timeout")

    asyncio.run(main())


def test_an_upload_that_breaks_off_closes_its_file(tmp_path: Path) -> None:
    class HangingUp(Answering):
        def data_received(self, data: bytes) -> None:
            if not data.startswith(b"PUT"):
                return super().data_received(data)
            self.transport.abort()

    async def main() -> None:
        async with serving("http", HangingUp) as address, nereus.AsyncClient(address, retry_for=0) as client:
            for source in tmp_path, large:
                with pytest.raises(nereus.AnswerLost):
                    await (await client.get_runner("r")).upload(source)
                assert str(large) not in descriptors()

    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(1 << 30)
    asyncio.run(main())


def test_a_proxy_from_the_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    async def main() -> None:
        async with serving("http") as proxy:
            monkeypatch.setenv("http_proxy", proxy)
            monkeypatch.setenv("no_proxy", "")
            with socket.socket() as unheard:
                unheard.bind(("127.0.0.2", 0))
                async with nereus.AsyncClient(f"127.0.0.2:{unheard.getsockname()[1]}", retry_for=0) as client:
                    assert await client.runners() == []

    asyncio.run(main())
