"""A running program. It is detached on the node, so its output and input go on at their offsets after any break."""

import asyncio
import codecs
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Self

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ._connection import Backoff, Connection, had_no_effect, may_pass, new_key, route
from ._errors import ConnectionFailed, NereusError, OutputLost, Refusal, RunnerGone
from ._lifetime import clean_up
from ._requests import Program, as_bytes
from ._results import Output, Result, StreamName, Usage, Verdict

DEFAULT_OUTPUT_LIMIT = 32 << 20
_INPUT_FRAME = 64 << 10
_SUPERSEDED = 4409
# A connection that has lasted this long was no failed attempt, even if the program was silent.
_STABLE_SECONDS = 5


class _Stream:
    """How far stdout or stderr has come."""

    def __init__(self) -> None:
        self.offset = 0
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.kept = bytearray()  # by wait
        self.truncated = False

    def keep(self, data: bytes, limit: int) -> None:
        if not self.truncated:
            room = max(limit - len(self.kept), 0)
            self.kept += data[:room]
            self.truncated = len(data) > room


class Input:
    """All of stdin. Nothing acknowledges it, so any part may have to be sent again."""

    def __init__(self, data: str | bytes, closed: bool) -> None:
        self.data, self.closed, self.changed = bytearray(as_bytes(data)), closed, asyncio.Event()

    async def send(self, socket: ClientConnection, offset: int) -> None:
        with suppress(ConnectionClosed):  # the reading side sees the same break
            while offset < len(self.data) or not self.closed:
                self.changed.clear()
                if part := bytes(self.data[offset:offset + _INPUT_FRAME]):
                    await socket.send(part)
                    offset += len(part)
                else:
                    await self.changed.wait()
            await socket.send('{"type": "eof"}')


class AsyncExecution:
    """A program that was started. One task reads its output; leaving its `with` block kills it if it still runs."""

    id: str

    def __init__(self, connection: Connection, runner_id: str, id: str, stdin: Input) -> None:
        self.id, self._connection, self._runner_id = id, connection, runner_id
        self._route = route("runners", runner_id, "executions", id)
        self._streams: dict[StreamName, _Stream] = {"stdout": _Stream(), "stderr": _Stream()}
        self._input = stdin
        self._socket: ClientConnection | None = None
        self._sending: asyncio.Task[None] | None = None
        self._attached_at = 0.0
        self._backoff = Backoff(connection.retry_for)
        self._ending: tuple[Verdict, Usage | None] | None = None

    @classmethod
    async def _start(cls, connection: Connection, runner_id: str, program: Program, stdin: Input) -> Self:
        async def request() -> Self:
            body = program._json() | {"pipes": True, "detached": True, "awaitClient": True}
            answer = await connection.call("POST", route("runners", runner_id, "execute"), json=body, key=new_key())
            return cls(connection, runner_id, answer["executionId"], stdin)

        async def abandon() -> None:
            await (await starting).__aexit__()

        # The program may run as soon as the request has left, and only the answer says how to stop it.
        starting: asyncio.Task[Self] = asyncio.create_task(request())
        try:
            execution = await asyncio.shield(starting)
            await execution._attach()
            return execution
        except BaseException:
            if not starting.done() or not starting.cancelled() and starting.exception() is None:
                await clean_up(abandon(), f"stop a program in runner {runner_id}")
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._detach()
        if not self._ending:
            await clean_up(self.cancel(), f"stop execution {self.id}")

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    async def read(self) -> Output | None:
        """Returns the next piece of output, or None once the program has ended. A cancelled call loses nothing."""
        while not self._ending:
            frame = await self._receive()
            if isinstance(frame, bytes):
                return self._output(frame)
            message = json.loads(frame)
            if message["type"] == "gap":
                stream = self._streams[message["stream"]]
                stream.offset = message["next"]
                stream.decoder.reset()
                raise OutputLost(message["stream"], message["lost"])
            if "verdict" in message:
                self._ending = Verdict._parse(message["verdict"]), Usage._parse(message.get("usage"))
                self._detach()
        for name, stream in self._streams.items():
            if unfinished_character := stream.decoder.decode(b"", final=True):
                return Output(name, b"", unfinished_character)
        return None

    async def wait(self, *, output_limit: int = DEFAULT_OUTPUT_LIMIT) -> Result:
        """Waits for the end. The result has the output that was not read before, up to output_limit bytes of each stream."""
        while not self._ending:
            try:
                if output := await self.read():
                    self._streams[output.stream].keep(output.data, output_limit)
            except OutputLost as gap:
                self._streams[gap.stream].truncated = True
        stdout, stderr = self._streams.values()
        return Result(*self._ending, bytes(stdout.kept), bytes(stderr.kept), stdout.truncated, stderr.truncated)

    async def write(self, data: str | bytes) -> None:
        """Queues input, and returns at once."""
        if self._input.closed:
            raise ValueError("stdin is closed; start the program with keep_stdin_open=True to write to it")
        self._input.data += as_bytes(data)
        self._input.changed.set()

    async def close_stdin(self) -> None:
        self._input.closed = True
        self._input.changed.set()

    async def signal(self, signal: str | int) -> None:
        """Sends a signal, such as "TERM" or Linux's number, to the program's process group."""
        await self._connection.call("POST", self._route + "/signal", json={"signal": str(signal)}, repeat_if=had_no_effect)

    async def cancel(self) -> None:
        """Kills the program with all its descendants. Its output and its verdict can still be read."""
        with suppress(RunnerGone):
            await self._connection.call("DELETE", self._route)

    def _output(self, frame: bytes) -> Output:
        name: StreamName = "stdout" if frame[0] == 1 else "stderr"
        stream, offset, data = self._streams[name], int.from_bytes(frame[1:9]), frame[9:]
        stream.offset = offset + len(data)
        self._backoff = Backoff(self._connection.retry_for)
        return Output(name, data, stream.decoder.decode(data))

    async def _attach(self) -> ClientConnection:
        while not self._socket:
            try:
                await self._try_to_attach()
            except (ConnectionFailed, Refusal) as error:
                if not may_pass(error):
                    raise
                await self._backoff.pause_or_raise(error)
        return self._socket

    async def _try_to_attach(self) -> None:
        query = {"executionID": self.id, "verdict": True, "binary": True, "control": True}
        query |= {f"{name}Offset": stream.offset for name, stream in self._streams.items()}
        socket = await self._connection.dial(route("runners", self._runner_id, "websocket"), query)
        try:
            received = json.loads(await _receive_or_time_out(socket, self._connection.timeout / 2)).get("stdinOffset")
            if received is None and self._sending and self._input.data:
                raise NereusError(f"the stream of execution {self.id} broke, and this coordinator does not say how much input has arrived")
        except BaseException as error:
            socket.transport.abort()
            if isinstance(error, (ConnectionClosed, TimeoutError)):
                raise self._connection.unreachable(error) from error
            raise
        self._socket, self._attached_at = socket, time.monotonic()
        self._sending = asyncio.create_task(self._input.send(socket, received or 0))

    def _detach(self) -> None:
        if self._sending:
            self._sending.cancel()
        if self._socket:
            self._socket.transport.abort()  # a closing handshake would wait behind unread output
            self._socket = None

    async def _receive(self) -> str | bytes:
        while True:
            socket = await self._attach()
            try:
                return await _receive_or_time_out(socket, self._connection.timeout / 2)
            except (ConnectionClosed, TimeoutError) as error:
                self._detach()
                if socket.close_code == _SUPERSEDED:
                    raise NereusError(f"another client has attached to execution {self.id}") from None
                if time.monotonic() - self._attached_at > _STABLE_SECONDS:
                    self._backoff = Backoff(self._connection.retry_for)
                await self._backoff.pause_or_raise(self._connection.unreachable(error))


async def _receive_or_time_out(socket: ClientConnection, seconds: float) -> str | bytes:
    """Tells a silent program from a dead connection, by a ping after so many seconds of silence."""
    pong = None
    while True:
        try:
            async with asyncio.timeout(seconds):
                return await socket.recv()
        except TimeoutError:
            if pong and not pong.done():
                raise
        async with asyncio.timeout(seconds):
            pong = asyncio.ensure_future(await socket.ping())
