"""Requests to the coordinator, and which failed ones are repeated."""

import asyncio
import os
import random
import ssl
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._errors import AnswerLost, ConnectionFailed, NereusError, Overloaded, Refusal, Unavailable, no_runner_came, refusal
from ._lifetime import log
from ._pool import Pools, exchange
from ._requests import without_none
from ._results import Json

T = TypeVar("T")

DEFAULT_ADDRESS = "http://127.0.0.1:7200"
LONGEST_CLAIM_WAIT = 3600
_CONNECT_SECONDS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_LARGEST_FRAME = 4 << 20


def new_key() -> str:
    return str(uuid.uuid4())


def route(*segments: str) -> str:
    return "".join("/" + quote(segment, safe=":") for segment in segments)


def may_pass(error: NereusError) -> bool:
    """Whether a request that does no harm when it arrives twice is worth repeating."""
    return isinstance(error, (ConnectionFailed, Overloaded, Unavailable))


def had_no_effect(error: NereusError) -> bool:
    """Whether any request is worth repeating, and safe to. A run may get a 429 or a 503 after some of its steps."""
    return isinstance(error, ConnectionFailed) and not isinstance(error, AnswerLost) or no_runner_came(error)


class Backoff:
    """The pauses between the attempts at one thing, for some seconds from its first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause = seconds, _FIRST_PAUSE
        self._deadline: float | None = None

    async def pause_or_raise(self, error: NereusError) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._seconds
        asked = error.retry_after if isinstance(error, Refusal) else None
        pause = (asked or 0) + self._pause * random.uniform(0.5, 1)
        if time.monotonic() + pause > self._deadline:
            raise error
        if self._pause < _LONGEST_PAUSE <= 2 * self._pause:  # once, when it is no longer a blip
            log.warning("%s; trying again for up to %.0f s", error, self._deadline - time.monotonic())
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        await asyncio.sleep(pause)


class Connection:
    def __init__(self, address: str | None, token: str | None, ca_cert: str | None, timeout: float, retry_for: float) -> None:
        address = address or _variable("NEREUS_ADDR") or DEFAULT_ADDRESS
        self.address = (address if "://" in address else "http://" + address).removesuffix("/").removesuffix("/api/v1")
        self.timeout, self.retry_for = timeout, retry_for
        self._api = self.address + "/api/v1"
        try:
            url = httpx.URL(self._api)
        except httpx.InvalidURL as error:
            raise ValueError(f"address: {address!r}: {error}") from None
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(f"address: want one like {DEFAULT_ADDRESS}, got {address!r}")
        token = _variable("NEREUS_TOKEN") if token is None else token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("token: has a character that a header cannot hold")
        self._headers = {"Authorization": "Bearer " + token} if token else {}
        self._tls = ssl.create_default_context(cafile=ca_cert or _variable("NEREUS_CACERT") or None) if url.scheme == "https" else None
        self._use_proxy = url.host not in ("localhost", "127.0.0.1", "::1")
        self._pools = Pools(self._tls, self._use_proxy)

    async def close(self) -> None:
        await self._pools.close()

    async def call(self, method: str, path: str, **options: Any) -> Json:
        """Makes a request with the options of `request`, and returns its JSON answer, which is empty if there is none."""
        return await self.request(method, path, _read_json, **options)

    async def request(
        self,
        method: str,
        path: str,
        read: Callable[[httpx.Response], Awaitable[T]],
        *,
        query: Json | None = None,
        json: Json | None = None,
        content: Callable[[], AsyncGenerator[bytes, None] | bytes] | None = None,
        key: str | None = None,
        repeat_if: Callable[[NereusError], bool] = may_pass,
        silent_for: float = 0,
    ) -> T:
        """Each attempt calls content and read anew. silent_for is how long the coordinator may rightly take to answer."""

        async def read_or_refuse(response: httpx.Response) -> T | NereusError:
            if response.is_success:
                return await read(response)
            return refusal(response.status_code, await response.aread(), response.headers.get("Retry-After", ""))

        backoff = Backoff(self.retry_for)
        while True:
            pool, body = await self._pools.current(), content() if content else None
            attempt = pool.build_request(
                method,
                self._api + path,
                params=without_none(query or {}),
                headers=self._headers | ({"Idempotency-Key": key} if key else {}),
                json=json,
                content=body,
                timeout=httpx.Timeout(self.timeout + silent_for, connect=min(self.timeout, _CONNECT_SECONDS)),
            )
            try:
                if not isinstance(outcome := await exchange(pool, attempt, read_or_refuse), NereusError):
                    return outcome
                failure = outcome
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                failure = self.unreachable(error)
            except httpx.TransportError as error:
                failure = AnswerLost(f"{method} {path} got no whole answer from {self.address}: {_describe(error)}")
                if content:
                    failure.add_note("An upload that is refused long before its end, as at the disk limit, also breaks off like this.")
            finally:
                if isinstance(body, AsyncGenerator):  # httpx leaves one that it has not finished, with its open file
                    await body.aclose()
            if not repeat_if(failure):
                raise failure
            await backoff.pause_or_raise(failure)

    async def dial(self, path: str, query: Json) -> ClientConnection:
        """Makes one attempt to open a WebSocket."""
        address = httpx.URL("ws" + self._api[len("http"):] + path, params=query)
        try:
            return await connect(
                str(address),
                additional_headers=self._headers,
                ssl=self._tls,
                proxy=self._use_proxy or None,
                open_timeout=self.timeout,
                max_size=_LARGEST_FRAME,
                compression=None,
                ping_interval=None,  # the answer to a ping would lie behind the output that a slow reader has left
            )
        except InvalidStatus as error:
            answer = error.response
            raise refusal(answer.status_code, bytes(answer.body or b""), answer.headers.get("Retry-After", "")) from None
        except (OSError, EOFError, WebSocketException) as error:
            raise self.unreachable(error) from error

    def unreachable(self, error: Exception) -> NereusError:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):  # no repetition helps
            return NereusError(f"{self.address} is not trusted: {error}; set NEREUS_CACERT to the certificate of its authority")
        return ConnectionFailed(f"cannot reach {self.address}: {_describe(error)}")


async def _read_json(response: httpx.Response) -> Json:
    if not await response.aread():
        return {}
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        raise NereusError(f"{response.url} is no coordinator's address: it answers {response.text[:100]!r}") from None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__
