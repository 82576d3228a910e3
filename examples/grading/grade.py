#!/usr/bin/env python3
"""Grades a submission against a problem's hidden tests, in one request: grade.py ENVIRONMENT PROBLEM SUBMISSION.

PROBLEM is a folder with tests/NAME.in, and either check.py and tests/NAME.ans, or interact.py. SUBMISSION ends in .cpp, .py or .java.
The environment needs python3, the language's compiler and a memoryLimit of 512. NEREUS_ADDR and NEREUS_TOKEN name the coordinator.
"""

import base64
import hashlib
import json
import os
import signal
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Threads and children are allowed, since their time and memory count.
LIMITS: Json = {"cpuTimeLimit": 1, "timeLimit": 5, "memoryLimit": 128, "stackLimit": 64, "processLimit": 32, "writeLimit": 1_000_000}


@dataclass
class Language:
    source: str
    build: str  # It shares the runner with the tests that follow, so it must run nothing of the submission's.
    run: str


LANGUAGES = {
    ".cpp": Language("main.cpp", "g++ -O2 -o main main.cpp", "./main"),
    ".py": Language("main.py", "python3 -I -m py_compile main.py", "python3 main.py"),
    ".java": Language("Main.java", "javac -proc:none Main.java", "java -XX:+UseSerialGC -Xms16m -Xmx128m Main"),
}


def call(method: str, path: str, body: bytes, content_type: str) -> bytes:
    request = urllib.request.Request(
        os.environ.get("NEREUS_ADDR", "http://127.0.0.1:7200") + "/api/v1" + path,
        method=method,
        data=body,
        headers={"Authorization": "Bearer " + os.environ.get("NEREUS_TOKEN", ""), "Content-Type": content_type},
    )
    with urllib.request.urlopen(request) as response:
        return bytes(response.read())


class Run:
    """The steps of one request, and the problem's files that they name."""

    def __init__(self) -> None:
        self.steps: list[Json] = []
        self.blobs: dict[str, Path] = {}

    def add(self, step: Json) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def blob(self, file: Path) -> Json:
        digest = "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest()
        self.blobs[digest] = file
        return {"path": file.name, "blob": digest}

    def send(self, environment: int, files: list[Json]) -> list[Json]:
        """Returns the steps' results. It uploads the blobs that the coordinator lacks, which after the first time is none."""
        body = json.dumps({"executionEnvironmentId": environment, "files": files, "steps": self.steps, "outputLimit": 4096}).encode()
        try:
            answer = call("POST", "/run", body, "application/json")
        except urllib.error.HTTPError as refusal:
            if refusal.code != 424:
                raise
            for digest in json.load(refusal).get("missingBlobs", []):
                call("PUT", "/blobs/" + digest, self.blobs[digest].read_bytes(), "application/octet-stream")
            answer = call("POST", "/run", body, "application/json")
        result = json.loads(answer)
        if "warnings" in result:  # A misspelt limit is no limit.
            sys.exit("\n".join(result["warnings"]))
        return list(result["steps"])


def add_test(run: Run, problem: Path, test: Path, language: Language) -> tuple[int, int | None]:
    """Adds a test's steps. It returns the index of the submission's, and of the checker's if there is one."""
    submission = {"isolation": "fork", "args": language.run.split(), **LIMITS}
    if (interactor := problem / "interact.py").exists():
        peer = {"isolation": "fresh", "args": ["python3", interactor.name, test.name], "files": [run.blob(interactor), run.blob(test)]}
        return run.add({**submission, "peer": peer}), None
    tested = run.add({**submission, "files": [run.blob(test)], "stdinFile": test.name})
    answer = test.with_suffix(".ans")
    files = [run.blob(problem / "check.py"), run.blob(answer), {"path": "output", "stdoutOf": tested}]
    return tested, run.add({"isolation": "fresh", "args": ["python3", "check.py", "output", answer.name], "files": files})


def failure(step: Json) -> str | None:
    """Says what went wrong with a program, if anything did."""
    match step.get("verdict"):
        case {"reason": "oom_killed"} | {"survivedOomKills": int()}:
            return "too much memory"
        case {"reason": "exited", "exitCode": code}:
            return f"exit code {code}" if code else None
        case {"reason": "signaled", "signal": number}:
            return f"crashed: {signal.strsignal(number)}"
        case {"reason": "cpu_exceeded"}:
            return "too much CPU time"
        case {"reason": "timed_out"}:
            return "too much wall time"
        case {"reason": "output_exceeded"}:
            return "too much output"
        case _:
            return "not judged"  # The runner ended, or the program did not start. That says nothing about it.


def ruling(judge: Json, stream: str) -> str:
    """Reads the first line of a checker or an interactor."""
    return "not judged" if failure(judge) else str(judge[stream]).partition("\n")[0]


def outcome(submission: Json, checker: Json | None) -> str:
    ruled = ruling(checker, "stdout") if checker else ruling(submission.get("peer", {}), "stderr")
    # An interactor that leaves at a wrong answer breaks the submission's pipes, and the crash that follows is not the cause.
    if submission.get("endedFirst") == "peer" and ruled != "passed":
        return ruled
    return failure(submission) or ruled


def main(environment: int, problem: Path, source: Path) -> int:
    language, tests, run = LANGUAGES[source.suffix], sorted(problem.glob("tests/*.in")), Run()
    if not tests:
        sys.exit(f"{problem} has no tests/*.in")
    build = run.add({"args": language.build.split(), "required": True})
    indexes = [add_test(run, problem, test, language) for test in tests]
    steps = run.send(environment, [{"path": language.source, "content": base64.b64encode(source.read_bytes()).decode()}])
    if cause := failure(steps[build]):
        print(f"not built ({cause})\n{steps[build]['stderr']}", end="")
        return 1
    passed = 0
    # The report has none of the submission's output, through which it could tell the hidden tests.
    for test, (tested, checked) in zip(tests, indexes):
        step = steps[tested]
        result = outcome(step, steps[checked] if checked else None)
        passed += result == "passed"
        usage = step.get("usage")
        cost = f"{usage['wallMs']:6.0f} ms {usage['cpuMs']:5.0f} ms CPU {usage['peakMemoryBytes'] / 2**20:6.1f} MiB" if usage else ""
        print(f"test {test.stem}  {result:28}{cost}")
    print(f"{passed} of {len(tests)} passed")
    return 0 if passed == len(tests) else 1


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[1].isdigit() or Path(sys.argv[3]).suffix not in LANGUAGES:
        sys.exit(__doc__)
    try:
        sys.exit(main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
    except urllib.error.HTTPError as error:
        sys.exit(f"refused: {error.code} {error.read().decode()}")
    except OSError as error:
        sys.exit(str(error))
