import os
import socket
import time

import pytest
from helpers import as_admin
from proxy import Proxy

import nereus
from nereus import Step


def test_lost_answers_claim_one_runner_and_run_one_program(proxy: Proxy, proxied: nereus.Client) -> None:
    requests = "POST /runners", "POST .*/execute", "DELETE /runners/[^/]*"
    for request in requests:
        proxy.drop_answer(request, times=2)
    with proxied.runner(1) as box:
        assert box.run("echo once >> log; sleep 0.1; cat log").stdout == "once\n"
        assert [runner.id for runner in proxied.runners()] == [box.id]
    assert [proxy.count(request) for request in requests] == [3, 3, 3]


def test_a_lost_answer_to_the_last_claim_of_a_quota(proxy: Proxy) -> None:
    with nereus.Client(proxy.address, "small-token") as small, small.runner(1):
        proxy.drop_answer("POST /runners")
        small.runner(1).release()


def test_steps_are_never_sent_twice(proxy: Proxy, proxied: nereus.Client) -> None:
    with proxied.runner(1) as box:
        proxy.drop_answer("POST .*/run", times=2)
        with pytest.raises(nereus.AnswerLost):
            box.run_steps([Step("echo once >> log")])
        assert box.read("log") == b"once\n"
    with pytest.raises(nereus.AnswerLost):
        proxied.run_steps([Step("true")], environment=1)
    for status, kind in (429, nereus.Overloaded), (503, nereus.Unavailable):
        proxy.answer("POST /run", status, {"message": "after some steps"})
        with pytest.raises(kind):
            proxied.run_steps([Step("true")], environment=1)
    assert proxy.count("POST .*/run") == 4


def test_a_run_that_got_no_runner_is_repeated_after_the_pause_it_was_given(proxy: Proxy, proxied: nereus.Client) -> None:
    proxy.answer("POST /run", 500, {"message": "no runner", "errorCode": "NOMAD_OVERLOAD"}, headers="Retry-After: 1\r\n")
    began = time.monotonic()
    [step] = proxied.run_steps([Step("true")], environment=1).steps
    assert step and step.ok and time.monotonic() - began >= 1


def test_a_pause_beyond_the_bound_is_not_taken(proxy: Proxy, proxied: nereus.Client) -> None:
    proxy.answer("POST /runners", 429, {"message": "busy"}, headers="Retry-After: 3600\r\n")
    with pytest.raises(nereus.Overloaded) as refused:
        proxied.runner(1)
    assert refused.value.retry_after == 3600


def test_a_claim_with_its_own_wait_is_not_repeated(proxy: Proxy, proxied: nereus.Client) -> None:
    environment = {"image": os.environ["TEST_IMAGE"], "prewarmingPoolSize": 0, "cpuLimit": 20, "memoryLimit": 64}
    as_admin("PUT", "/execution-environments/2", environment)
    with pytest.raises(nereus.Overloaded):
        proxied.runner(2, wait=0)
    assert proxy.requests == ["POST /runners"]


def test_retries_end() -> None:
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(nereus.ConnectionFailed, match="cannot reach http://127.0.0.1"):
            nereus.Client(f"127.0.0.1:{unheard.getsockname()[1]}", retry_for=0.2).runner(1)


@pytest.mark.parametrize("status, kind", [(500, nereus.ServerError), (501, nereus.Unsupported), (507, nereus.StoreFull)])
def test_what_will_not_pass_is_not_repeated(proxy: Proxy, proxied: nereus.Client, status: int, kind: type[nereus.Refusal]) -> None:
    proxy.answer("GET /runners", status, "<html>a proxy's words</html>")
    with pytest.raises(kind, match="a proxy's words") as refused:
        proxied.runners()
    assert (type(refused.value), proxy.requests) == (kind, ["GET /runners"])


def test_a_failed_release_hides_no_exception(proxy: Proxy, proxied: nereus.Client, caplog: pytest.LogCaptureFixture) -> None:
    proxy.answer("DELETE .*", 500, {"message": "broken"})
    with pytest.raises(KeyError), proxied.runner(1) as box:
        raise KeyError
    assert caplog.messages == [f"could not release runner {box.id}: broken (500)"]
    box.release()


def test_lists_take_every_page(proxy: Proxy, proxied: nereus.Client, box: nereus.Runner) -> None:
    proxy.answer("GET /runners", 200, {"runners": [{"id": "0-first"}], "next": "0-first"})
    assert [runner.id for runner in proxied.runners()] == ["0-first", box.id]
