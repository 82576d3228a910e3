"""The same classes for code without asyncio. Each method hands its asynchronous twin to an event loop in a background thread."""

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from ._client import DEFAULT_RETRY_FOR, DEFAULT_TIMEOUT, AsyncClient
from ._execution import AsyncExecution
from ._results import Output
from ._runner import AsyncForks, AsyncRunner, AsyncSnapshot, SnapshotRecord

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
Twin = TypeVar("Twin", covariant=True)
Resource = TypeVar("Resource", bound=AbstractAsyncContextManager[Any, None], covariant=True)

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a fork has none of its parent's threads


class _LoopThread(threading.Thread):
    """It must never wait for its own loop. The collector may run a __del__ there, or end a forgotten generator's `with` block."""


class _Workers(ThreadPoolExecutor):
    """They look up names and read files. Python stops them when the main thread ends, but other threads and atexit may call later."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(work, *args, **kwargs)
        future: Future[T] = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _loop() -> asyncio.AbstractEventLoop:
    if (process := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_Workers(thread_name_prefix="nereus"))
        if _loops.setdefault(process, loop) is loop:
            _LoopThread(target=loop.run_forever, name="nereus", daemon=True).start()
        else:  # another thread was faster
            loop.close()
    return _loops[process]


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """Blocks until work is done. Ctrl-C cancels it and waits while it cleans up; a second one waits no longer."""
    if sys.is_finalizing():  # the loop's thread runs no more
        work.close()
        raise RuntimeError("Python is shutting down; use a with block or atexit")
    loop, done = _loop(), threading.Event()
    tasks: list[asyncio.Future[T]] = []

    def begin() -> None:
        tasks.append(asyncio.ensure_future(work))
        tasks[0].add_done_callback(lambda _: done.set())

    loop.call_soon_threadsafe(begin)
    if isinstance(threading.current_thread(), _LoopThread):
        raise RuntimeError("a call from the garbage collector cannot wait here, and goes on in the background")
    try:
        done.wait()
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        done.wait()
        raise
    return tasks[0].result()


class _Blocking(Generic[Twin]):
    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        vars(self).update((name, value) for name, value in vars(twin).items() if not name.startswith("_"))

    def __repr__(self) -> str:
        return repr(self._twin)


class _BlockingResource(_Blocking[Resource]):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        _wait(self._twin.__aexit__(*error))


def _blocking_as(
    method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]], convert: Callable[[T], U]
) -> Callable[Concatenate[_Blocking[Twin], P], U]:
    @functools.wraps(method)
    def call(self: _Blocking[Twin], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return convert(_wait(method(self._twin, *args, **kwargs)))

    return call


def _blocking(method: Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Blocking[Twin], P], T]:
    def unchanged(result: T) -> T:
        return result

    return _blocking_as(method, unchanged)


class Execution(_BlockingResource[AsyncExecution]):
    __doc__ = AsyncExecution.__doc__
    id: str

    read = _blocking(AsyncExecution.read)
    wait = _blocking(AsyncExecution.wait)
    write = _blocking(AsyncExecution.write)
    close_stdin = _blocking(AsyncExecution.close_stdin)
    signal = _blocking(AsyncExecution.signal)
    cancel = _blocking(AsyncExecution.cancel)

    def __iter__(self) -> Iterator[Output]:
        return iter(self.read, None)


def _snapshot(twin: AsyncSnapshot) -> "Snapshot":
    return Snapshot(twin)


class Runner(_BlockingResource[AsyncRunner]):
    __doc__ = AsyncRunner.__doc__
    id: str
    ports: dict[int, str]

    run = _blocking(AsyncRunner.run)
    start = _blocking_as(AsyncRunner.start, Execution)
    run_steps = _blocking(AsyncRunner.run_steps)
    upload = _blocking(AsyncRunner.upload)
    download = _blocking(AsyncRunner.download)
    write = _blocking(AsyncRunner.write)
    read = _blocking(AsyncRunner.read)
    files = _blocking(AsyncRunner.files)
    remove = _blocking(AsyncRunner.remove)
    snapshot = _blocking_as(AsyncRunner.snapshot, _snapshot)
    final_snapshot = _blocking_as(AsyncRunner.final_snapshot, _snapshot)
    status = _blocking(AsyncRunner.status)
    release = _blocking(AsyncRunner.release)


class Forks(list[Runner]):
    __doc__ = AsyncForks.__doc__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        _wait(self._twins().__aexit__(*error))

    def release(self) -> None:
        _wait(self._twins().release())

    def _twins(self) -> AsyncForks:
        return AsyncForks(runner._twin for runner in self)


def _forks(twins: list[AsyncRunner]) -> Forks:
    return Forks(map(Runner, twins))


class Snapshot(_Blocking[AsyncSnapshot], SnapshotRecord):
    __doc__ = AsyncSnapshot.__doc__

    runner = _blocking_as(AsyncSnapshot.runner, Runner)
    fork = _blocking_as(AsyncSnapshot.fork, _forks)
    delete = _blocking(AsyncSnapshot.delete)


def _snapshots(twins: list[AsyncSnapshot]) -> list[Snapshot]:
    return list(map(Snapshot, twins))


def _runners(twins: list[AsyncRunner]) -> list[Runner]:
    return list(map(Runner, twins))


class Client(_BlockingResource[AsyncClient]):
    __doc__ = AsyncClient.__doc__

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        ca_cert: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
    ) -> None:
        super().__init__(AsyncClient(address, token, ca_cert=ca_cert, timeout=timeout, retry_for=retry_for))

    runner = _blocking_as(AsyncClient.runner, Runner)
    get_runner = _blocking_as(AsyncClient.get_runner, Runner)
    runners = _blocking_as(AsyncClient.runners, _runners)
    run_steps = _blocking(AsyncClient.run_steps)
    get_snapshot = _blocking_as(AsyncClient.get_snapshot, Snapshot)
    snapshots = _blocking_as(AsyncClient.snapshots, _snapshots)
    close = _blocking(AsyncClient.close)
