"""What the coordinator answers, as typed values. Unknown fields are ignored, and reasons are open-ended strings."""

from base64 import b64decode
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, Self

Json = dict[str, Any]
StreamName = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Evidence:
    source: str
    time: datetime
    fact: str


@dataclass(frozen=True)
class Verdict:
    """Why a program or a runner has ended."""

    reason: str  # such as "exited", "signaled", "timed_out", "oom_killed" or "runner_ended"
    exit_code: int | None
    signal: int | None
    cause: str | None
    runner_reason: str | None  # with "runner_ended"
    survived_oom_kills: int
    expected: bool
    inferred: bool
    time: datetime = field(repr=False)
    evidence: list[Evidence] = field(repr=False)

    @classmethod
    def _parse(cls, json: Json) -> Self:
        return cls(
            reason=json["reason"],
            exit_code=json.get("exitCode"),
            signal=json.get("signal"),
            cause=json.get("cause"),
            runner_reason=json.get("runnerReason"),
            survived_oom_kills=json.get("survivedOomKills", 0),
            expected=json["expected"],
            inferred=json.get("inferred", False),
            time=datetime.fromisoformat(json["time"]),
            evidence=[Evidence(each["source"], datetime.fromisoformat(each["time"]), each["fact"]) for each in json["evidence"]],
        )

    def __str__(self) -> str:
        details = {"exited": self.exit_code, "failed": self.exit_code, "signaled": self.signal, "runner_ended": f"({self.runner_reason})"}
        words = self.reason, details.get(self.reason), "(inferred)" if self.inferred else None
        return " ".join(str(word) for word in words if word is not None) + (f": {self.cause}" if self.cause else "")


@dataclass(frozen=True)
class Usage:
    wall_ms: float
    cpu_ms: float
    peak_memory_bytes: int

    @classmethod
    def _parse(cls, json: Json | None) -> Self | None:
        return cls(json["wallMs"], json["cpuMs"], json["peakMemoryBytes"]) if json else None


@dataclass(frozen=True)
class Output:
    """A piece of a program's output. A character that is split between two pieces is in the text of the second."""

    stream: StreamName
    data: bytes
    text: str


@dataclass(frozen=True)
class Result:
    """What a program has done. A truncated stream holds only its beginning."""

    verdict: Verdict
    usage: Usage | None  # None unless the program was measured to its end
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_truncated: bool
    stderr_truncated: bool

    @property
    def ok(self) -> bool:
        """Whether it has exited with 0."""
        return self.verdict.reason == "exited" and self.verdict.exit_code == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class CollectedFile:
    content: bytes
    truncated: bool
    error: str | None  # why it could not be read


def _collected_files(json: Json) -> dict[str, CollectedFile]:
    return {
        file["path"]: CollectedFile(b64decode(file.get("content") or ""), file.get("truncated", False), file.get("error"))
        for file in json.get("files") or []
    }


@dataclass(frozen=True)
class StepResult(Result):
    files: dict[str, CollectedFile]
    left_processes: bool | None
    peer: "StepResult | None"
    ended_first: str | None  # "step" or "peer"

    @classmethod
    def _parse(cls, json: Json) -> Self:
        peer = json.get("peer", {})
        return cls(
            verdict=Verdict._parse(json["verdict"]),
            usage=Usage._parse(json.get("usage")),
            stdout_bytes=b64decode(json["stdout"]),
            stderr_bytes=b64decode(json["stderr"]),
            stdout_truncated=json.get("stdoutTruncated", False),
            stderr_truncated=json.get("stderrTruncated", False),
            files=_collected_files(json),
            left_processes=json.get("leftProcesses"),
            peer=cls._parse(peer) if "verdict" in peer else None,
            ended_first=json.get("endedFirst"),
        )


@dataclass(frozen=True)
class RunResult:
    runner_id: str
    steps: list[StepResult | None]  # None for a step that was skipped
    files: dict[str, CollectedFile]

    @classmethod
    def _parse(cls, json: Json) -> Self:
        steps = [None if step.get("skipped") else StepResult._parse(step) for step in json["steps"]]
        return cls(json["runnerId"], steps, _collected_files(json))


@dataclass(frozen=True)
class RunnerStatus:
    state: str  # "claimed", and then "ended"
    environment: int
    labels: dict[str, str]
    node_name: str | None
    verdict: Verdict | None

    @classmethod
    def _parse(cls, json: Json) -> Self:
        verdict = Verdict._parse(json["verdict"]) if "verdict" in json else None
        return cls(json["state"], json["executionEnvironmentId"], json.get("labels", {}), json.get("nodeName"), verdict)


@dataclass(frozen=True)
class FileEntry:
    path: str
    type: str  # the letter of ls -l: "-", "d", "l", …
    size: int
    permissions: str  # as "rwxr-xr-x"
    owner: str
    modified: datetime
    link_target: str | None

    @classmethod
    def _parse(cls, json: Json) -> Self:
        # A program can date a file beyond the years that a datetime holds.
        modified = datetime.fromtimestamp(min(max(json["modificationTime"], 0), 2**34), UTC)
        return cls(json["name"], json["entryType"], json["size"], json["permissions"], json["owner"], modified, json.get("linkTarget"))
