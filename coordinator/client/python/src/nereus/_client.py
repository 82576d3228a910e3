"""Where every use of the package begins."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from ._connection import Connection, route
from ._grading import run_in_fresh_runner
from ._lifetime import opens
from ._requests import Files, RunRequest, Step, without_none
from ._results import Json, RunResult
from ._runner import AsyncRunner, AsyncSnapshot, ClaimOptions, SnapshotRecord, claim

DEFAULT_TIMEOUT, DEFAULT_RETRY_FOR = 120, 60


class AsyncClient:
    """Calls a coordinator. What is not given comes from NEREUS_ADDR, NEREUS_TOKEN and NEREUS_CACERT.

    A connection that is silent for `timeout` seconds without reason counts as broken. A request is repeated, where that is
    safe, for `retry_for` seconds from its first failure.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        *,
        ca_cert: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
    ) -> None:
        self._connection = Connection(address, token, ca_cert, timeout, retry_for)

    def __repr__(self) -> str:
        return f"<client of {self._connection.address}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Runners live on."""
        await self._connection.close()

    @opens
    async def runner(
        self, environment: int | None = None, *, snapshot: str | SnapshotRecord | None = None, **options: Unpack[ClaimOptions]
    ) -> AsyncRunner:
        """Claims a runner of an environment, or one that begins with a snapshot's files."""
        return await claim(self._connection, _origin(environment, snapshot), **options)

    @opens
    async def get_runner(self, id: str) -> AsyncRunner:
        """Returns a runner that was claimed earlier, even if it has ended."""
        return AsyncRunner(self._connection, id, await self._connection.call("GET", route("runners", id)))

    async def runners(self, *, environment: int | None = None, labels: Mapping[str, str] | None = None) -> list[AsyncRunner]:
        """Lists the claimed runners that have all of the labels."""
        records = await self._list("runners", {"executionEnvironmentId": environment, "state": "claimed"}, labels)
        return [AsyncRunner(self._connection, record["id"], record) for record in records]

    async def run_steps(
        self,
        steps: Sequence[Step],
        *,
        environment: int | None = None,
        snapshot: str | SnapshotRecord | None = None,
        files: Files | None = None,
        collect: Sequence[str] = (),
        output_limit: int | None = None,
        wait: float | None = None,
    ) -> RunResult:
        """Claims a runner, copies files, runs steps, collects files and releases the runner, in one request."""
        origin = _origin(environment, snapshot)
        run = await asyncio.to_thread(RunRequest, steps, files, collect, output_limit)
        return await run_in_fresh_runner(self._connection, run, origin, wait)

    async def get_snapshot(self, id: str) -> AsyncSnapshot:
        return AsyncSnapshot(self._connection, await self._connection.call("GET", route("snapshots", id)))

    async def snapshots(
        self, *, environment: int | None = None, runner_id: str | None = None, labels: Mapping[str, str] | None = None
    ) -> list[AsyncSnapshot]:
        """Lists the snapshots that have all of the labels."""
        records = await self._list("snapshots", {"executionEnvironmentId": environment, "runnerId": runner_id}, labels)
        return [AsyncSnapshot(self._connection, record) for record in records]

    async def _list(self, kind: str, query: Json, labels: Mapping[str, str] | None) -> list[Json]:
        query |= {"label": [f"{name}={value}" for name, value in (labels or {}).items()]}
        records: list[Json] = []
        while True:
            page = await self._connection.call("GET", route(kind), query=query)
            records += page[kind]
            if "next" not in page:
                return records
            query["after"] = page["next"]


def _origin(environment: int | None, snapshot: str | SnapshotRecord | None) -> Json:
    if environment is None and snapshot is None:
        raise ValueError("give an environment or a snapshot")
    snapshot_id = snapshot.id if isinstance(snapshot, SnapshotRecord) else snapshot
    return without_none({"executionEnvironmentId": environment, "snapshotId": snapshot_id})
