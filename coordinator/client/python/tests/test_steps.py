import random
from pathlib import Path

import pytest
from proxy import Proxy

import nereus
from nereus import File, Link, StdoutOf, Step


def test_only_missing_blobs_are_uploaded(proxy: Proxy, proxied: nereus.Client, tmp_path: Path) -> None:
    def grade(*names: str) -> list[str]:
        proxy.requests.clear()
        steps = [Step(["cat"], isolation="fork", files={"in": tmp_path / name}, stdin_file="in") for name in names]
        result = proxied.run_steps(steps, environment=1)
        assert [step and step.stdout_bytes for step in result.steps] == [(tmp_path / name).read_bytes() for name in names]
        return [request.partition(":")[0] for request in proxy.requests]

    for name in "abc":
        (tmp_path / name).write_bytes(random.randbytes(300_000))
    run, put = "POST /run", "PUT /blobs/sha256"
    assert grade("a", "b", "a") == [run, put, put, run]
    assert grade("a", "b") == [run]
    assert grade("a", "c") == [run, put, run]


def test_every_field_of_a_run(client: nereus.Client) -> None:
    result = client.run_steps(
        [
            Step("./tool | tee report", stdin=b"\xff\n", collect=["report"], required=True, cpu_time_limit=30),
            Step("stat -c '%a %U' /workspace/tool; readlink /workspace/link; echo $A $PWD", env={"A": "b"}, cwd="/tmp"),
            Step("cat first; ulimit -s", files={"first": StdoutOf(0)}, isolation="fresh", stack_limit_mb=2, process_limit=5),
            Step(["python3", "-c", "b'x' * 50_000_000"], isolation="fork", memory_limit_mb=20),
            Step("yes", isolation="fork", write_limit_bytes=1000),
            Step("echo ping; cat >&2", isolation="fork", peer=Step("read word; echo $word pong")),
            Step("false", required=True),
            Step("echo never"),
        ],
        environment=1,
        files={"tool": File("#!/bin/sh\ncat", mode=0o750, owner="user"), "link": Link("tool")},
        collect=["report", "absent"],
        output_limit=100,
    )
    built, looked, fresh, hungry, noisy, paired, failed, skipped = result.steps
    assert built and looked and fresh and hungry and noisy and paired and paired.peer and failed and not skipped
    assert built.files["report"] == result.files["report"] == nereus.CollectedFile(b"\xff\n", False, None)
    assert result.files["absent"].error
    assert (looked.stdout, fresh.stdout_bytes) == ("750 user\ntool\nb /tmp\n", b"\xff\n2048\n")
    assert (hungry.verdict.reason, noisy.verdict.reason, noisy.stdout_truncated) == ("oom_killed", "output_exceeded", True)
    assert (paired.stderr, paired.peer.ok, failed.ok) == ("ping pong\n", True, False)


def test_steps_in_a_claimed_runner(proxy: Proxy, proxied: nereus.Client, tmp_path: Path) -> None:
    (data := tmp_path / "data").write_bytes(random.randbytes(1000))
    with proxied.runner(1) as box:
        for _ in range(2):
            box.run_steps([Step("cat data >> log")], files={"data": data})
        assert (box.read("log"), proxy.count("PUT /blobs/.*")) == (data.read_bytes() * 2, 1)
        with box.start("sleep 600"), pytest.raises(nereus.Conflict):
            box.run_steps([Step("true", isolation="fork")])


def test_answers_of_other_releases(proxy: Proxy, proxied: nereus.Client) -> None:
    time = "2031-01-02T03:04:05.123456789+01:00"
    evidence = [{"source": "oracle", "time": time, "fact": "it flew off", "new": 1}]
    verdict = {"reason": "abducted", "cause": "aliens", "expected": False, "time": time, "evidence": evidence, "new": {}}
    answer = {"runnerId": "1-a", "steps": [{"stdout": "", "stderr": "", "verdict": verdict, "new": []}], "files": [], "new": 2}
    proxy.answer("POST /run", 200, answer)
    [step] = proxied.run_steps([Step("true")], environment=1).steps
    assert step and (str(step.verdict), step.ok, step.verdict.time.year) == ("abducted: aliens", False, 2031)
    proxy.answer("POST /run", 200, answer | {"warnings": ["steps[0].memoryLimit: is unknown, and was ignored"]})
    with pytest.raises(nereus.NereusError, match="memoryLimit"):
        proxied.run_steps([Step("true")], environment=1)
