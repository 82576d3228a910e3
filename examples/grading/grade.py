#!/usr/bin/env python3
"""Grades a C program against 20 inputs in one request: grade.py ENVIRONMENT SOURCE.

The program reads a number and prints its square. The environment's image needs `cc`.
NEREUS_ADDR and NEREUS_TOKEN name the coordinator.
"""

import base64
import json
import os
import signal
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CASES = [(f"{n}\n", f"{n * n}\n") for n in range(1, 21)]
LIMITS: Json = {"timeLimit": 3, "cpuTimeLimit": 0.5}


def run(environment: int, source: bytes) -> list[Json]:
    """Compiles once and runs every case, and returns the steps."""
    grading: Json = {
        "executionEnvironmentId": environment,
        "files": [{"path": "main.c", "content": base64.b64encode(source).decode()}],
        "steps": [{"command": "cc main.c", "required": True}] + [{"args": ["./a.out"], "stdin": stdin, **LIMITS} for stdin, _ in CASES],
    }
    request = urllib.request.Request(
        os.environ.get("NEREUS_ADDR", "http://127.0.0.1:7200") + "/api/v1/run",
        data=json.dumps(grading).encode(),
        headers={"Authorization": "Bearer " + os.environ.get("NEREUS_TOKEN", ""), "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request) as response:
            return list(json.load(response)["steps"])
    except urllib.error.HTTPError as refusal:
        sys.exit(f"the run was refused: {refusal.code} {refusal.read().decode()}")


def judge(step: Json, expected: str) -> str:
    match step.get("verdict"):
        case {"reason": "exited", "exitCode": 0}:
            return "passed" if step["stdout"] == expected else "wrong answer"
        case {"reason": "exited", "exitCode": code}:
            return f"exit code {code}"
        case {"reason": "signaled", "signal": number}:
            return f"crashed: {signal.strsignal(number)}"
        case {"reason": "cpu_exceeded"}:
            return "too much CPU time"
        case {"reason": "timed_out"}:
            return "too much wall time"
        case {"reason": "oom_killed"}:
            return "too much memory"
        case _:
            return "not judged"  # the runner ended, which says nothing about the program


def main(environment: int, source: Path) -> int:
    compilation, *steps = run(environment, source.read_bytes())
    if (outcome := judge(compilation, compilation["stdout"])) != "passed":
        print(f"compile error ({outcome})\n{compilation['stderr']}", end="")
        return 1
    outcomes = [judge(step, expected) for step, (_, expected) in zip(steps, CASES)]
    for number, (step, outcome) in enumerate(zip(steps, outcomes), 1):
        usage = step.get("usage")
        cost = f"{usage['wallMs']:6.0f} ms {usage['cpuMs']:5.0f} ms CPU {usage['peakMemoryBytes'] / 2**20:6.1f} MiB" if usage else ""
        print(f"case {number:2}  {outcome:28}{cost}")
    print(f"{outcomes.count('passed')} of {len(CASES)} passed")
    return 0 if outcomes.count("passed") == len(CASES) else 1


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    sys.exit(main(int(sys.argv[1]), Path(sys.argv[2])))
