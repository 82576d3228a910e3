import asyncio
import threading
from collections.abc import Coroutine
from typing import Any

import pytest
from helpers import PATIENCE, until
from proxy import Proxy

import nereus


async def cancel_at(proxy: Proxy, event: threading.Event, work: Coroutine[Any, Any, object]) -> None:
    """Cancels work again and again, as an impatient caller does, and checks that it leaves no task behind.

    The proxy must keep work from ending. Its faults last until the first cancellation.
    """
    task = asyncio.create_task(work)
    assert await asyncio.to_thread(event.wait, PATIENCE)
    task.cancel()
    proxy.heal()
    while not (await asyncio.wait([task], timeout=0.001))[0]:
        task.cancel()
    assert task.cancelled() and len(asyncio.all_tasks()) == 1


def test_runners_side_by_side_and_a_client_in_a_second_loop() -> None:
    client = nereus.AsyncClient()

    async def count(up_to: int) -> str:
        async with client.runner(1) as box:
            await box.write("n", str(up_to))
            async with box.start("seq $(cat n)") as program:
                return "".join([output.text async for output in program])

    async def main() -> list[str]:
        async with client:
            return await asyncio.gather(*map(count, range(3)))

    assert asyncio.run(main()) == asyncio.run(main()) == ["", "1\n", "1\n2\n"]


def test_cancelling_a_run_kills_its_program(box: nereus.Runner) -> None:
    async def main() -> None:
        async with nereus.AsyncClient() as client:
            running = asyncio.create_task((await client.get_runner(box.id)).run("touch started; sleep 600"))
            await asyncio.to_thread(until, box.files)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running

    asyncio.run(main())
    assert box.run("pgrep -x sleep").stdout == ""


@pytest.mark.parametrize("request_", ["POST .*/execute", "GET .*/websocket"])
def test_cancelling_a_start_kills_its_program(proxy: Proxy, box: nereus.Runner, request_: str) -> None:
    async def main() -> None:
        async with nereus.AsyncClient(proxy.address) as client:
            await cancel_at(proxy, proxy.hold_answer(request_), (await client.get_runner(box.id)).run("sleep 600"))

    asyncio.run(main())
    assert box.run("pgrep -x sleep").stdout == "" and proxy.count("DELETE .*/executions/.*") > 0


def test_cancelling_a_claim_releases_the_runner_that_was_on_its_way(proxy: Proxy, client: nereus.Client) -> None:
    async def main() -> None:
        async with nereus.AsyncClient(proxy.address) as proxied:
            await cancel_at(proxy, proxy.hold_answer("POST /runners"), proxied.runner(1))

    asyncio.run(main())
    assert (client.runners(), proxy.count("DELETE .*")) == ([], 1)


def test_cancelling_does_not_interrupt_a_release(proxy: Proxy, client: nereus.Client) -> None:
    leaving = threading.Event()

    async def use() -> None:
        async with nereus.AsyncClient(proxy.address) as proxied, proxied.runner(1):
            proxy.answer("DELETE .*", 503, "not yet", times=1000)
            leaving.set()

    asyncio.run(cancel_at(proxy, leaving, use()))
    assert client.runners() == []


def test_a_read_that_times_out_loses_nothing() -> None:
    async def main() -> None:
        async with nereus.AsyncClient() as client, client.runner(1) as box, box.start("cat", keep_stdin_open=True) as cat:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(cat.read(), 0.05)
            await cat.write("still there")
            await cat.close_stdin()
            assert (await cat.wait()).stdout == "still there"

    asyncio.run(main())
