"""Runners and snapshots, each of which makes the other."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Self, TypedDict, Unpack

from ._connection import LONGEST_CLAIM_WAIT, Connection, may_pass, new_key, route
from ._errors import NoSnapshot, NotFound, Refusal, RunnerGone, no_runner_came
from ._execution import DEFAULT_OUTPUT_LIMIT, AsyncExecution, Input
from ._files import RunnerFiles
from ._grading import run_in_claimed_runner
from ._lifetime import clean_up, opens
from ._requests import Files, Program, RunRequest, Step, without_none
from ._results import Json, Result, RunnerStatus, RunResult

_SNAPSHOT_SECONDS = 600
_POLL_SECONDS = 0.25


class ClaimOptions(TypedDict, total=False):
    inactivity_timeout: int  # seconds, 600 unless given; 0 is none
    keep_alive: bool  # a running program counts as activity, unless this is False
    snapshot_on_end: bool
    labels: Mapping[str, str]
    wait: float  # seconds to wait for a runner, in place of the coordinator's setting and the retries


class ProgramOptions(TypedDict, total=False):
    time_limit: float | None
    cpu_time_limit: float | None
    env: Mapping[str, str] | None
    cwd: str | None
    root: bool


class AsyncRunner(RunnerFiles):
    """A container of one's own. Leaving its `with` block releases it."""

    id: str
    ports: dict[int, str]  # the address on the node of each exposed port

    def __init__(self, connection: Connection, id: str, record: Json) -> None:
        self.id, self._connection, self._route = id, connection, route("runners", id)
        self.ports = {port["exposedPort"]: port["hostAddress"] for port in record.get("mappedPorts") or []}

    def __repr__(self) -> str:
        return f"<runner {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await clean_up(self.release(), f"release runner {self.id}")

    async def release(self) -> None:
        """Ends the runner and its programs. One that has ended is no error."""
        with suppress(RunnerGone):
            await self._connection.call("DELETE", self._route)

    async def status(self) -> RunnerStatus:
        """Reads the runner's record, which has a verdict after its end."""
        return RunnerStatus._parse(await self._connection.call("GET", self._route))

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = b"",
        output_limit: int = DEFAULT_OUTPUT_LIMIT,
        **options: Unpack[ProgramOptions],
    ) -> Result:
        """Runs a shell command or a list of arguments to its end. A program that fails is no error: see the result's verdict."""
        async with self.start(command, stdin=stdin, **options) as execution:
            return await execution.wait(output_limit=output_limit)

    @opens
    async def start(
        self, command: str | Sequence[str], *, stdin: str | bytes = b"", keep_stdin_open: bool = False, **options: Unpack[ProgramOptions]
    ) -> AsyncExecution:
        """Starts a program whose output is read as it comes."""
        return await AsyncExecution._start(self._connection, self.id, Program(command, **options), Input(stdin, closed=not keep_stdin_open))

    async def run_steps(
        self, steps: Sequence[Step], *, files: Files | None = None, collect: Sequence[str] = (), output_limit: int | None = None
    ) -> RunResult:
        """Copies files, runs steps and collects files in this runner."""
        run = await asyncio.to_thread(RunRequest, steps, files, collect, output_limit)
        return await run_in_claimed_runner(self._connection, run, self._route)

    async def snapshot(self, *, labels: Mapping[str, str] | None = None, expires_in: int | None = None) -> "AsyncSnapshot":
        """Stores the runner's files, and not its processes, for expires_in seconds or the coordinator's default."""
        body = without_none({"labels": labels and dict(labels), "expiresIn": expires_in})
        record = await self._connection.call("POST", self._route + "/snapshots", json=body, key=new_key(), silent_for=_SNAPSHOT_SECONDS)
        return AsyncSnapshot(self._connection, record)

    async def final_snapshot(self, *, timeout: float = _SNAPSHOT_SECONDS) -> "AsyncSnapshot":
        """Waits until a runner that was claimed with snapshot_on_end has ended, and its snapshot is stored."""
        deadline = asyncio.get_running_loop().time() + timeout
        while "snapshotId" not in (record := await self._connection.call("GET", self._route)):
            if not record.get("snapshotOnEnd"):
                raise NoSnapshot(f"runner {self.id} was claimed without snapshot_on_end")
            if "snapshotError" in record:
                raise NoSnapshot(f"runner {self.id} has left no snapshot: {record['snapshotError']}")
            if asyncio.get_running_loop().time() >= deadline:
                raise TimeoutError(f"runner {self.id} has no snapshot after {timeout} s: {record.get('snapshotPending', 'it still lives')}")
            await asyncio.sleep(_POLL_SECONDS)
        return AsyncSnapshot(self._connection, await self._connection.call("GET", route("snapshots", record["snapshotId"])))


async def claim(
    connection: Connection,
    origin: Json,
    *,
    inactivity_timeout: int = 600,
    keep_alive: bool = True,
    snapshot_on_end: bool = False,
    labels: Mapping[str, str] | None = None,
    wait: float | None = None,
) -> AsyncRunner:
    key = new_key()
    body = origin | {"inactivityTimeout": inactivity_timeout, "snapshotOnEnd": snapshot_on_end, "labels": dict(labels or {})}
    if keep_alive:
        body["keepAlive"] = "execution"

    async def ask(wait: float | None) -> AsyncRunner:
        answer = await connection.call(
            "POST", "/runners", json=body | {"wait": wait}, key=key,
            repeat_if=lambda error: may_pass(error) and (wait is None or not no_runner_came(error)),
            silent_for=(LONGEST_CLAIM_WAIT if wait is None else wait) + (_SNAPSHOT_SECONDS if "snapshotId" in origin else 0),
        )
        return AsyncRunner(connection, answer["runnerId"], answer)

    async def withdraw() -> None:
        """The same key finds a runner that was granted all the same."""
        try:
            runner = await ask(wait=0)
        except Refusal as error:
            if error.status >= 500 and not no_runner_came(error):
                raise
        else:
            await runner.release()

    try:
        return await ask(wait)
    except asyncio.CancelledError:
        await clean_up(withdraw(), "withdraw a claim")
        raise


class AsyncForks(list[AsyncRunner]):
    """A list of runners. Leaving its `with` block releases those that are still in it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await clean_up(self.release(), f"release all of {len(self)} forks")

    async def release(self) -> None:
        for outcome in await asyncio.gather(*(runner.release() for runner in self), return_exceptions=True):
            if outcome:
                raise outcome


class SnapshotRecord:
    id: str
    runner_id: str
    environment: int
    image: str
    labels: dict[str, str]
    size: int  # bytes in the store
    created: datetime
    expires: datetime


class AsyncSnapshot(SnapshotRecord):
    """The stored files of a runner."""

    def __init__(self, connection: Connection, record: Json) -> None:
        self._connection = connection
        self.id, self.runner_id, self.environment = record["snapshotId"], record["runnerId"], record["executionEnvironmentId"]
        self.image, self.labels, self.size = record["image"], record.get("labels", {}), record["size"]
        self.created, self.expires = datetime.fromisoformat(record["created"]), datetime.fromisoformat(record["expires"])

    def __repr__(self) -> str:
        return f"<snapshot {self.id}>"

    @opens
    async def runner(self, **options: Unpack[ClaimOptions]) -> AsyncRunner:
        """Claims a runner that begins with these files."""
        return await claim(self._connection, {"snapshotId": self.id}, **options)

    @opens
    async def fork(self, count: int, **options: Unpack[ClaimOptions]) -> AsyncForks:
        """Claims count runners at once that begin with these files. If one claim fails, the others are released."""
        if count < 0:
            raise ValueError(f"count: {count} is negative")
        claims = [asyncio.create_task(self.runner(**options)) for _ in range(count)]

        async def undo(claim: asyncio.Task[AsyncRunner]) -> None:
            """Each claim has its own, so that one that is slow to withdraw does not use up the time for releasing the others."""
            await asyncio.wait([claim])
            if not claim.cancelled() and not claim.exception():
                await claim.result().__aexit__()

        try:
            if claims:  # gather would pass a cancellation on only once a claim is withdrawn
                for done in (await asyncio.wait(claims, return_when=asyncio.FIRST_EXCEPTION))[0]:
                    done.result()
            return AsyncForks(task.result() for task in claims)
        except BaseException:
            for task in claims:
                task.cancel()
            await clean_up(asyncio.gather(*map(undo, claims)), f"release all forks of snapshot {self.id}")
            raise

    async def delete(self) -> None:
        """Removes it from the store. Its forks keep their files, and one that is gone already is no error."""
        with suppress(NotFound):
            await self._connection.call("DELETE", route("snapshots", self.id))
