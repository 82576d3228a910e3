import asyncio
import os
from collections.abc import Iterator
from datetime import timedelta

import pytest
from helpers import PATIENCE, as_admin, until
from proxy import Proxy
from test_asyncio import cancel_at

import nereus
import nereus._lifetime


@pytest.fixture
def snapshot(client: nereus.Client) -> Iterator[nereus.Snapshot]:
    with client.runner(1) as box:
        box.write("state", "first")
        snapshot = box.snapshot()
    yield snapshot
    snapshot.delete()


def test_create_list_get_and_delete(proxy: Proxy, proxied: nereus.Client) -> None:
    proxy.drop_answer("POST .*/snapshots")
    proxy.drop_answer("DELETE /snapshots/.*")
    with proxied.runner(1) as box:
        made = box.snapshot(labels={"try": "3"}, expires_in=600)
    assert [each.id for each in proxied.snapshots(runner_id=box.id, labels={"try": "3"}, environment=1)] == [made.id]
    assert proxied.snapshots(labels={"try": "4"}) == []
    got = proxied.get_snapshot(made.id)
    assert (got.runner_id, got.environment, got.labels, got.expires - got.created) == (box.id, 1, {"try": "3"}, timedelta(minutes=10))
    with pytest.raises(nereus.NotFound):
        nereus.Client(token="small-token").get_snapshot(made.id)
    got.delete()
    with pytest.raises(nereus.NotFound):
        made.fork(2)


def test_forks_are_apart_and_one_can_be_kept(client: nereus.Client, snapshot: nereus.Snapshot) -> None:
    with pytest.raises(KeyError), snapshot.fork(3) as forks:
        forks[0].write("state", "second")
        assert [fork.read("state") for fork in forks] == [b"second", b"first", b"first"]
        kept = forks.pop(0)
        raise KeyError
    assert [runner.id for runner in client.runners()] == [kept.id]
    assert snapshot.fork(0) == []
    with kept:
        deeper = kept.snapshot()
    [step] = client.run_steps([nereus.Step("cat state")], snapshot=deeper).steps
    assert step and step.stdout == "second"


def test_a_fork_that_fails_midway_leaves_no_runner() -> None:
    with nereus.Client(token="small-token") as small:
        with small.runner(1) as box:
            snapshot = box.snapshot()
        with pytest.raises(nereus.QuotaExceeded):
            snapshot.fork(3)
        until(lambda: not small.runners())  # a claim that was given up midway is the coordinator's to release


def test_a_fork_that_is_cancelled_leaves_no_runner(proxy: Proxy, client: nereus.Client, snapshot: nereus.Snapshot) -> None:
    async def main() -> None:
        async with nereus.AsyncClient(proxy.address) as proxied:
            await cancel_at(proxy, proxy.hold_answer("POST /runners"), (await proxied.get_snapshot(snapshot.id)).fork(3))

    asyncio.run(main())
    until(lambda: not client.runners())
    assert proxy.count("DELETE .*") > 0


def test_forks_that_have_come_are_released_while_another_hangs(
    proxy: Proxy, client: nereus.Client, snapshot: nereus.Snapshot, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(nereus._lifetime, "CLEAN_UP_SECONDS", 10 * PATIENCE)

    async def main() -> None:
        async with nereus.AsyncClient(proxy.address, timeout=10 * PATIENCE) as proxied:
            proxy.answer("POST /runners", 200, {"runnerId": "1-first"})
            proxy.hold_answer("POST /runners", times=2)  # the second claim, and its withdrawal
            forking = asyncio.create_task((await proxied.get_snapshot(snapshot.id)).fork(2))
            await asyncio.to_thread(until, client.runners)
            # Until only the fork and its second claim are under way.
            while sum(isinstance(task.get_coro(), nereus._lifetime.Opening) for task in asyncio.all_tasks()) > 2:
                await asyncio.sleep(0.001)
            forking.cancel()
            try:
                await asyncio.to_thread(until, lambda: proxy.count("DELETE /runners/1-first"))
            finally:
                proxy.heal()
                await asyncio.wait([forking])

    asyncio.run(main())


def test_another_image_is_a_conflict(client: nereus.Client, snapshot: nereus.Snapshot) -> None:
    image = os.environ["TEST_OTHER_IMAGE"]
    as_admin("PUT", "/execution-environments/2", {"image": image, "prewarmingPoolSize": 1, "cpuLimit": 20, "memoryLimit": 64})
    with pytest.raises(nereus.Conflict, match=image):
        client.runner(2, snapshot=snapshot.id)


def test_the_final_snapshot(client: nereus.Client, snapshot: nereus.Snapshot) -> None:
    box = snapshot.runner(snapshot_on_end=True)
    box.write("state", "last")
    with pytest.raises(TimeoutError, match="still lives"):
        box.final_snapshot(timeout=0)
    as_admin("PATCH", f"/runners/{box.id}", {"inactivityTimeout": 1})
    final = box.final_snapshot()
    with pytest.raises(nereus.RunnerGone) as gone:
        box.run("true")
    assert (gone.value.reason, gone.value.snapshot_id) == ("inactive", final.id)
    with final.runner(snapshot_on_end=True) as resumed:
        assert resumed.read("state") == b"last"
    with pytest.raises(nereus.NoSnapshot, match="released"):
        resumed.final_snapshot()


def test_no_final_snapshot_is_awaited_unless_it_was_asked_for(box: nereus.Runner) -> None:
    with pytest.raises(nereus.NoSnapshot, match="without snapshot_on_end"):
        box.final_snapshot()
