"""Runs of several steps in one request, with the blobs that they need."""

from functools import partial
from pathlib import Path

from . import _archive
from ._connection import LONGEST_CLAIM_WAIT, Connection, had_no_effect, route
from ._errors import MissingBlobs, NereusError, NotFound, no_runner_came
from ._requests import RunRequest, without_none
from ._results import Json, RunResult


async def run_in_fresh_runner(connection: Connection, run: RunRequest, origin: Json, wait: float | None) -> RunResult:
    """Takes one request if the store has every blob, as it does from the second submission on."""
    send = partial(
        connection.call, "POST", "/run",
        json=run.json | origin | without_none({"wait": wait}),
        repeat_if=lambda error: had_no_effect(error) and (wait is None or not no_runner_came(error)),
        silent_for=(LONGEST_CLAIM_WAIT if wait is None else wait) + run.longest_seconds,
    )
    try:
        return _result(await send())
    except MissingBlobs as missing:
        for digest in missing.digests:
            await _put_blob(connection, digest, run.blobs[digest])
    return _result(await send())


async def run_in_claimed_runner(connection: Connection, run: RunRequest, runner_route: str) -> RunResult:
    """Asks for the blobs first. One that is deleted during a run is missed after some steps, whose effects stay in this runner."""
    for digest, local in run.blobs.items():
        try:
            await connection.call("HEAD", route("blobs", digest))
        except NotFound:
            await _put_blob(connection, digest, local)
    answer = await connection.call("POST", runner_route + "/run", json=run.json, repeat_if=had_no_effect, silent_for=run.longest_seconds)
    return _result(answer)


async def _put_blob(connection: Connection, digest: str, local: Path) -> None:
    await connection.call("PUT", route("blobs", digest), content=lambda: _archive.in_thread(_archive.read(local)))


def _result(answer: Json) -> RunResult:
    if warnings := answer.get("warnings"):  # an ignored limit is no limit
        raise NereusError("the coordinator is older than this package, and ran the steps without some fields: " + "; ".join(warnings))
    return RunResult._parse(answer)
