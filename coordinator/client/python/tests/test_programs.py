import hashlib
import random
import signal

import pytest
from helpers import restart_coordinator, until
from proxy import Proxy

import nereus

ATTACH = "GET .*/websocket"


def test_a_result(box: nereus.Runner) -> None:
    result = box.run(r"printf '%s\n\377' $WORD; pwd >&2; id -u >&2; exit 3", env={"WORD": "grüß"}, cwd="/tmp", root=True)
    assert (result.stdout, result.stdout_bytes, result.stderr) == ("grüß\n\ufffd", "grüß\n".encode() + b"\xff", "/tmp\n0\n")
    assert (result.ok, result.verdict.reason, result.verdict.exit_code, result.verdict.expected) == (False, "exited", 3, True)
    assert result.usage and result.usage.wall_ms > 0 and result.verdict.evidence[0].source == "supervisor"
    assert box.run(["echo", "$HOME; *"]).stdout == "$HOME; *\n"
    assert box.run("cat").ok, "stdin is closed"


def test_verdicts(box: nereus.Runner) -> None:
    assert str(box.run("kill -SEGV $$").verdict) == "signaled 11"
    assert box.run("sleep 600", time_limit=0.05).verdict.reason == "timed_out"
    assert box.run("while :; do :; done", cpu_time_limit=0.05).verdict.reason == "cpu_exceeded"
    assert box.run(["python3", "-c", "b'x' * 10**9"]).verdict.reason == "oom_killed"
    failed = box.run(["no-such-program"]).verdict
    assert failed.reason == "start_failed" and "no-such-program" in str(failed.cause)


def test_more_output_than_a_runner_retains_arrives_whole_even_if_attaching_is_late(proxy: Proxy, proxied: nereus.Client) -> None:
    proxy.answer(ATTACH, 503, "not now", times=3)
    with proxied.runner(1) as box:
        result = box.run("head -c 20000000 /dev/zero")
    assert (len(result.stdout_bytes), result.stdout_truncated, proxy.count(ATTACH)) == (20_000_000, False, 4)


def test_the_output_limit(box: nereus.Runner) -> None:
    result = box.run("seq 100000; echo 1234 >&2", output_limit=5)
    assert (result.ok, result.stdout, result.stdout_truncated) == (True, "1\n2\n3", True)
    assert (result.stderr, result.stderr_truncated) == ("1234\n", False)


def test_input_larger_than_all_buffers(box: nereus.Runner) -> None:
    data = random.randbytes(12_000_000)
    assert box.run("cat", stdin=data).stdout_bytes == data
    assert box.run("head -c 1", stdin=data).stdout_bytes == data[:1]


def test_a_dialogue_and_a_signal(box: nereus.Runner) -> None:
    with box.start("read name; echo Hi $name; exec sleep 600", keep_stdin_open=True) as program:
        program.write("Ada\n")
        assert program.read() == nereus.Output("stdout", b"Hi Ada\n", "Hi Ada\n")
        program.close_stdin()
        with pytest.raises(ValueError, match="closed"):
            program.write("more")
        program.signal("TERM")
        assert str(program.wait().verdict) == "signaled 15"
        assert program.read() is None


def test_a_program_with_unread_output_is_stopped(box: nereus.Runner) -> None:
    with box.start("yes") as program:
        program.read()
    assert box.run("pgrep -x yes").stdout == ""
    with box.start("yes") as program:
        program.cancel()
        assert program.wait(output_limit=0).verdict.reason == "cancelled"


def test_a_character_that_is_split_by_frames_and_by_a_break(proxy: Proxy, proxied: nereus.Client) -> None:
    command = r"printf 'a\342'; read; printf '\202'; read; printf '\254b\342'"
    with proxied.runner(1) as box, box.start(command, keep_stdin_open=True) as program:
        pieces = []
        for output in program:
            pieces.append((output.data, output.text))
            proxy.cut()
            program.write("\n")
    assert pieces == [(b"a\xe2", "a"), (b"\x82", ""), (b"\xacb\xe2", "€b"), (b"", "\ufffd")]


def test_output_and_input_are_exact_across_cuts(proxy: Proxy, proxied: nereus.Client) -> None:
    data = random.randbytes(700_000)
    proxy.drop_answer(ATTACH)  # during the handshake
    proxy.drop_answer(ATTACH, times=8, after_bytes=77_777)  # in the middle of frames
    with proxied.runner(1) as box:
        result = box.run("echo once >> starts; tee copy; sha256sum < copy >&2; cat starts >&2", stdin=data)
    assert (result.stdout_bytes, result.stderr) == (data, f"{hashlib.sha256(data).hexdigest()}  -\nonce\n")
    assert proxy.count(ATTACH) == 10


def test_input_that_breaks_off_inside_a_frame(proxy: Proxy, proxied: nereus.Client) -> None:
    data = random.randbytes(20_000)
    proxy.cut_request(ATTACH, after_bytes=10_000)
    with proxied.runner(1) as box:
        assert (box.run("sha256sum", stdin=data).stdout, proxy.count(ATTACH)) == (f"{hashlib.sha256(data).hexdigest()}  -\n", 2)


def test_input_that_was_on_its_way_is_sent_again(proxy: Proxy, proxied: nereus.Client) -> None:
    data = random.randbytes(3_000_000)
    command = "head -c 50000 > copy; echo paused; until [ -e go ]; do sleep 0.01; done; cat copy - | sha256sum"
    with proxied.runner(1) as box, box.start(command, stdin=data) as program:
        program.read()
        proxy.cut()
        with box.start("sleep 0.2; touch go"):
            assert program.wait().stdout == f"{hashlib.sha256(data).hexdigest()}  -\n"
    assert proxy.count(ATTACH) == 3


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_stream_survives_a_restart_of_the_coordinator(box: nereus.Runner, how: int) -> None:
    with box.start("seq 20000; read; seq 20001 40000; echo end >&2", keep_stdin_open=True) as program:
        first = program.read()
        restart_coordinator(how)
        program.write("\n")
        rest = program.wait()
    assert first and first.text + rest.stdout == "".join(f"{n}\n" for n in range(1, 40001))
    assert (rest.stderr, rest.ok) == ("end\n", True)


def test_a_connection_that_goes_silent_is_replaced(proxy: Proxy, box: nereus.Runner) -> None:
    proxy.hold_answer(ATTACH, after_bytes=1000)
    with nereus.Client(proxy.address, timeout=1) as impatient:
        assert impatient.get_runner(box.id).run("seq 1000").stdout == "".join(f"{n}\n" for n in range(1, 1001))
    assert proxy.count(ATTACH) >= 2


def test_output_that_is_lost_during_a_break_is_reported(proxy: Proxy, proxied: nereus.Client) -> None:
    command = "echo begin; until [ -e go ]; do sleep 0.01; done; head -c 20000000 /dev/zero; mv go done"
    with proxied.runner(1) as box:

        def overflow() -> None:
            proxy.cut()
            box.write("go", "")
            until(lambda: [entry.path for entry in box.files(recursive=False)] == ["done"])
            box.remove("done")

        with box.start(command) as program:
            program.read()
            overflow()
            with pytest.raises(nereus.OutputLost) as gap:
                program.read()
            assert gap.value.lost + sum(len(output.data) for output in program) == 20_000_000
        with box.start(command) as program:
            program.read()
            overflow()
            result = program.wait()
    assert (result.ok, result.stdout, result.stdout_truncated) == (True, "", True)


def test_reattaching_gives_up(proxy: Proxy, box: nereus.Runner) -> None:
    with nereus.Client(proxy.address, retry_for=0.3).get_runner(box.id).start("sleep 600") as program:
        proxy.answer(ATTACH, 502, "no backend", times=1000)
        proxy.cut()
        with pytest.raises(nereus.Unavailable, match="no backend"):
            program.wait()
    assert box.run("pgrep -x sleep").stdout == ""
