"""Pools of HTTP connections that close with their event loop, and requests that leave no socket open when they are cancelled."""

import asyncio
import ssl
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

import httpx

from ._lifetime import clean_up

T = TypeVar("T")


class Pools:
    """One pool for each event loop that asks, since a socket belongs to its loop. A forked process has another loop too."""

    def __init__(self, tls: ssl.SSLContext | None, use_proxy: bool) -> None:
        self._tls, self._use_proxy = tls, use_proxy
        self._pools: dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}
        weakref.finalize(self, self._pools.clear)  # holds the sockets until then, so that the collector does not reach them first

    async def current(self) -> httpx.AsyncClient:
        if (loop := asyncio.get_running_loop()) not in self._pools:
            verify = self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # plain HTTP need not load the authorities
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
            pool = httpx.AsyncClient(verify=verify, limits=limits, trust_env=self._use_proxy)
            await anext(lifetime := _lifetime(pool))
            self._pools[loop] = pool, lifetime
            for finished in filter(lambda other: other.is_closed(), list(self._pools)):
                self._pools.pop(finished, None)
        return self._pools[loop][0]

    async def close(self) -> None:
        if entry := self._pools.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()


async def _lifetime(pool: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """Closes the pool at its own end. asyncio ends a generator that is dropped, and each that is left when its loop ends."""
    async with aclosing(pool):
        yield


async def exchange(pool: httpx.AsyncClient, request: httpx.Request, read: Callable[[httpx.Response], Awaitable[T]]) -> T:
    """Sends a request and reads its answer.

    httpx drops a socket unclosed if it is cancelled while it connects, or a second time while it cleans up. So it runs in a task of its
    own, which is cancelled once, and only when it has its connection.
    """
    past_connecting = asyncio.Event()

    async def trace(event: str, _: object) -> None:
        if event.endswith("send_request_headers.started"):
            past_connecting.set()

    async def work() -> T:
        try:
            async with aclosing(await pool.send(request, stream=True)) as response:
                return await read(response)
        finally:
            past_connecting.set()

    async def abandon() -> None:
        await past_connecting.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    request.extensions = {**request.extensions, "trace": trace}
    task = asyncio.create_task(work())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        await clean_up(abandon(), f"abandon {request.method} {request.url.path}")
        raise
    return task.result()
