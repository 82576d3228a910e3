#!/usr/bin/env python3
"""Grades a submission against a problem's hidden tests, in one request: grade.py ENVIRONMENT PROBLEM SUBMISSION.

PROBLEM is a folder with tests/NAME.in, and either check.py and tests/NAME.ans, or interact.py. SUBMISSION ends in .cpp, .py or .java.
The environment needs python3, the language's compiler and a memoryLimit of 512. NEREUS_ADDR and NEREUS_TOKEN name the coordinator.
It needs the package nereus.
"""

import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from nereus import Client, NereusError, StdoutOf, Step, StepResult, Verdict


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


def add_test(steps: list[Step], problem: Path, test: Path, language: Language) -> tuple[int, int | None]:
    """Adds a test's steps. It returns the index of the submission's, and of the checker's if there is one."""
    # Threads and children are allowed, since their time and memory count.
    submission = Step(
        language.run.split(), isolation="fork", cpu_time_limit=1, time_limit=5,
        memory_limit_mb=128, stack_limit_mb=64, process_limit=32, write_limit_bytes=1_000_000,
    )
    tested = len(steps)
    if (interactor := problem / "interact.py").exists():
        peer = Step(["python3", interactor.name, test.name], isolation="fresh", files={interactor.name: interactor, test.name: test})
        steps.append(replace(submission, peer=peer))
        return tested, None
    answer = test.with_suffix(".ans")
    steps.append(replace(submission, files={test.name: test}, stdin_file=test.name))
    steps.append(Step(
        ["python3", "check.py", "output", answer.name], isolation="fresh",
        files={"check.py": problem / "check.py", answer.name: answer, "output": StdoutOf(tested)},
    ))
    return tested, tested + 1


def failure(step: StepResult | None) -> str | None:
    """Says what went wrong with a program, if anything did."""
    match step.verdict if step else None:
        case Verdict(reason=reason, survived_oom_kills=kills) if reason == "oom_killed" or kills:
            return "too much memory"
        case Verdict(reason="exited", exit_code=int(code)):
            return f"exit code {code}" if code else None
        case Verdict(reason="signaled", signal=int(number)):
            return f"crashed: {signal.strsignal(number)}"
        case Verdict(reason="cpu_exceeded"):
            return "too much CPU time"
        case Verdict(reason="timed_out"):
            return "too much wall time"
        case Verdict(reason="output_exceeded"):
            return "too much output"
        case other:  # The runner ended, or the program did not start. That says nothing about it.
            return f"not judged: {other or 'skipped'}"


def outcome(submission: StepResult | None, checker: StepResult | None) -> str:
    if not submission:
        return "not judged"
    # A checker rules in the first line of its stdout, and an interactor in that of its stderr.
    judge = submission.peer or checker
    if not judge or failure(judge):
        ruled = f"not judged (checker: {judge.verdict if judge else 'skipped'})"
    else:
        ruled = (judge.stderr if submission.peer else judge.stdout).partition("\n")[0]
    # An interactor that leaves at a wrong answer breaks the submission's pipes, and the crash that follows is not the cause.
    if submission.ended_first == "peer" and ruled != "passed":
        return ruled
    return failure(submission) or ruled


def main(environment: int, problem: Path, source: Path) -> int:
    language, tests = LANGUAGES[source.suffix], sorted(problem.glob("tests/*.in"))
    if not tests:
        sys.exit(f"{problem} has no tests/*.in")
    steps = [Step(language.build.split(), required=True)]
    indexes = [add_test(steps, problem, test, language) for test in tests]
    # The problem's files are paths, so they are uploaded only for the first submission.
    results = Client().run_steps(steps, environment=environment, files={language.source: source.read_bytes()}, output_limit=4096).steps
    if cause := failure(build := results[0]):
        print(f"not built ({cause})\n{build.stderr if build else ''}", end="")
        return 1
    passed = 0
    # The report has none of the submission's output, through which it could tell the hidden tests.
    for test, (tested, checked) in zip(tests, indexes):
        step = results[tested]
        result = outcome(step, results[checked] if checked else None)
        passed += result == "passed"
        usage = step.usage if step else None
        cost = f"{usage.wall_ms:6.0f} ms {usage.cpu_ms:5.0f} ms CPU {usage.peak_memory_bytes / 2**20:6.1f} MiB" if usage else ""
        print(f"test {test.stem}  {result:27} {cost}")
    print(f"{passed} of {len(tests)} passed")
    return 0 if passed == len(tests) else 1


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[1].isdigit() or Path(sys.argv[3]).suffix not in LANGUAGES:
        sys.exit(__doc__)
    try:
        sys.exit(main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
    except (NereusError, OSError) as error:
        sys.exit(str(error))
