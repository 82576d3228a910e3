"""Giving back what was taken, also when a task is cancelled."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, ParamSpec, TypeVar

from ._errors import NereusError

log = logging.getLogger("nereus")

# Long enough for a coordinator's restart, and short enough for someone who has pressed Ctrl-C.
CLEAN_UP_SECONDS = 15

P = ParamSpec("P")
Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any, None])


async def clean_up(work: Awaitable[object], what: str) -> None:
    """Sees work through, and passes a cancellation on only afterwards. A failure is logged, so that it hides no other error."""

    async def attempt() -> None:
        try:
            await asyncio.wait_for(work, CLEAN_UP_SECONDS)
        except (NereusError, TimeoutError) as error:
            log.warning("could not %s: %s", what, str(error) or f"no success within {CLEAN_UP_SECONDS} s")

    task, cancellation = asyncio.create_task(attempt()), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
    task.result()


class Opening(Coroutine[Any, Any, Resource], Generic[Resource]):
    """A coroutine that also serves `async with`, which gives its result back at the end."""

    def __init__(self, coroutine: Coroutine[Any, Any, Resource]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, Resource]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Resource:
        self._resource = await self._coroutine
        return self._resource

    async def __aexit__(self, *error: Any) -> None:
        await self._resource.__aexit__(*error)


def opens(method: Callable[P, Coroutine[Any, Any, Resource]]) -> Callable[P, Opening[Resource]]:
    @functools.wraps(method)
    def begin(*args: P.args, **kwargs: P.kwargs) -> Opening[Resource]:
        return Opening(method(*args, **kwargs))

    return begin
