import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ADDRESS, CHECKOUT, PATIENCE, as_admin, until

import nereus
from nereus._blocking import _loop


def test_the_package_is_the_installed_one() -> None:
    assert not nereus.__file__.startswith(str(CHECKOUT))


@pytest.mark.parametrize("name", ["Client", "Runner", "Execution", "Snapshot"])
def test_both_flavours_have_the_same_methods(name: str) -> None:
    def methods(name: str) -> list[str]:
        return [method for method in dir(getattr(nereus, name)) if not method.startswith("_")]

    assert methods(name) == methods("Async" + name)


def test_an_exception_releases_the_runner(client: nereus.Client) -> None:
    with pytest.raises(KeyError), client.runner(1, labels={"course": "c 1"}) as box:
        assert [runner.id for runner in client.runners(labels={"course": "c 1"})] == [box.id]
        assert client.runners(labels={"course": "other"}) == []
        raise KeyError
    status = client.get_runner(box.id).status()
    assert (status.state, status.labels, str(status.verdict)) == ("ended", {"course": "c 1"}, "released")
    with pytest.raises(nereus.RunnerGone) as gone:
        box.run("true")
    assert (gone.value.reason, pickle.loads(pickle.dumps(gone.value)).reason) == ("released", "released")


def test_a_running_program_keeps_its_runner_alive_unless_told_otherwise(client: nereus.Client) -> None:
    with client.runner(1, inactivity_timeout=700) as kept, kept.start("cat", keep_stdin_open=True) as cat:
        assert as_admin("GET", f"/runners/{kept.id}").json()["inactivityTimeout"] == 700
        with client.runner(1, keep_alive=False) as idle, idle.start("sleep 600") as sleep:
            for runner, seconds in (kept, 1), (idle, 2):  # only now, so that a slow start does not count
                as_admin("PATCH", f"/runners/{runner.id}", {"inactivityTimeout": seconds})
            assert str(sleep.wait().verdict).startswith("runner_ended (inactive)")
        cat.close_stdin()
        assert cat.wait().ok


def test_errors_by_kind(client: nereus.Client, box: nereus.Runner) -> None:
    with pytest.raises(nereus.BadRequest, match="timeLimit"):
        box.run("true", time_limit=-1)
    with pytest.raises(nereus.TooLarge):
        box.run("#" * 200_000)
    with pytest.raises(nereus.Forbidden):
        client.runner(3)
    with pytest.raises(nereus.Unauthorized, match=r"Unauthorized \(401\)"):
        nereus.Client(token="wrong").runner(1)
    with pytest.raises(nereus.Forbidden):
        nereus.Client(token="watcher-token").runner(1)
    other = nereus.Client(token="small-token")
    with pytest.raises(nereus.NotFound):
        other.runner(99)
    with pytest.raises(nereus.RunnerGone) as gone:
        other.get_runner(box.id)
    assert gone.value.reason is None
    with other.runner(1), other.runner(1), pytest.raises(nereus.QuotaExceeded) as quota:
        other.runner(1)
    assert (quota.value.quota, quota.value.status) == ("max_runners", 429)


def test_mistakes_are_named(client: nereus.Client, box: nereus.Runner) -> None:
    with pytest.raises(TypeError, match="timelimit"):
        box.run("true", timelimit=1)  # type: ignore[call-arg]
    with pytest.raises(TypeError, match="keepalive"):
        client.runner(1, keepalive=True)  # type: ignore[call-arg]
    with pytest.raises(ValueError, match="environment or a snapshot"):
        client.runner()
    with pytest.raises(ValueError, match="address"):
        nereus.Client("ftp://127.0.0.1")
    with pytest.raises(ValueError, match="token"):
        nereus.Client(token="two\nlines")


@pytest.mark.parametrize("address", [ADDRESS.removeprefix("http://"), ADDRESS + "/", ADDRESS + "/api/v1"])
def test_addresses_as_the_command_takes_them(address: str) -> None:
    assert nereus.Client(address).runners() == []


def test_tls(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("NEREUS_ADDR", os.environ["TEST_TLS_ADDR"])
    with pytest.raises(nereus.NereusError, match="set NEREUS_CACERT"):
        nereus.Client().runners()
    monkeypatch.setenv("NEREUS_CACERT", os.environ["TEST_TLS_CACERT"])
    with nereus.Client() as client, client.runner(1) as box:
        assert box.run("echo secure").stdout == "secure\n"
        box.write("large", content := os.urandom(5_000_000))
        assert box.read("large") == content


def test_threads_share_a_runner(box: nereus.Runner) -> None:
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: box.run(f"echo {n}").stdout, range(24))) == [f"{n}\n" for n in range(24)]


def test_a_forked_process_can_use_its_parents_client() -> None:
    script = """
import os, nereus
with nereus.Client().runner(1) as box:
    if not (child := os.fork()):
        os._exit(box.run("exit 7").verdict.exit_code)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), box.run("echo parent").stdout, end="")
"""
    done = subprocess.run([sys.executable, "-Wignore::DeprecationWarning", "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("7 parent\n", "")


def test_calls_at_the_end_of_the_process(client: nereus.Client) -> None:
    """By then Python has shut its pools of threads down, which look up names. Later still, no thread runs but the main one."""
    script = """
import atexit, os, nereus
client = nereus.Client(os.environ["NEREUS_ADDR"].replace("127.0.0.1", "localhost"))
box = client.runner(1)
client.close()
atexit.register(box.release)

class Late:
    def __del__(self, box=box):
        try:
            box.status()
        except RuntimeError as error:
            print(error)

nereus.late = Late()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr, client.runners()) == ("Python is shutting down; use a with block or atexit\n", "", [])


def test_a_block_that_the_collector_ends_in_the_background_thread(client: nereus.Client) -> None:
    def use() -> Generator[None, None, None]:
        with client.runner(1):
            yield

    async def collect() -> None:
        forgotten.close()

    next(forgotten := use())
    with pytest.raises(RuntimeError, match="goes on in the background"):
        asyncio.run_coroutine_threadsafe(collect(), _loop()).result(PATIENCE)
    until(lambda: not client.runners())


def test_ctrl_c_stops_the_program_and_releases_the_runner(client: nereus.Client) -> None:
    script = """
import signal, nereus
signal.signal(signal.SIGINT, signal.default_int_handler)
with nereus.Client().runner(1) as box:
    print(box.id, flush=True)
    try:
        box.run("touch started; sleep 600")
    finally:
        print(box.run("pgrep -x sleep").verdict)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout
        box = client.get_runner(process.stdout.readline().strip())
        until(box.files)
        process.send_signal(2)
        stdout, stderr = process.communicate(timeout=120)
    assert (stdout, stderr.splitlines()[-1], str(box.status().verdict)) == ("exited 1\n", "KeyboardInterrupt", "released")
