"""The description of programs, steps and their files, and its JSON."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Literal

from ._results import Json

Owner = Literal["root", "user"]


def as_bytes(content: str | bytes) -> bytes:
    if not isinstance(content, (str, bytes, bytearray, memoryview)):  # httpx would take None for an empty file
        raise TypeError(f"want text or bytes, got {type(content).__name__}")
    return content.encode() if isinstance(content, str) else bytes(content)


def without_none(json: Json) -> Json:
    return {name: value for name, value in json.items() if value is not None}


@dataclass(frozen=True)
class Program:
    """A string is run by a shell, and a list of arguments without one. Limits are seconds."""

    command: str | Sequence[str]
    _: KW_ONLY
    time_limit: float | None = None
    cpu_time_limit: float | None = None
    env: Mapping[str, str] | None = None
    cwd: str | None = None
    root: bool = False

    def _json(self) -> Json:
        return without_none({
            **({"command": self.command} if isinstance(self.command, str) else {"args": list(self.command)}),
            "timeLimit": self.time_limit,
            "cpuTimeLimit": self.cpu_time_limit,
            "environment": dict(self.env) if self.env else None,
            "workingDirectory": self.cwd,
            "privilegedExecution": self.root,
        })


@dataclass(frozen=True)
class StdoutOf:
    """A file that holds the whole stdout of the earlier step with this index."""

    step: int


@dataclass(frozen=True)
class Link:
    target: str


Content = str | bytes | Path | StdoutOf | Link
"""Text and bytes travel with each request. A local Path is a blob, which is uploaded only if the store lacks it."""


@dataclass(frozen=True)
class File:
    """Content with a mode or an owner. Otherwise a file is root's, and others can only read it."""

    content: Content
    mode: int | None = None
    owner: Owner | None = None


Files = Mapping[str, Content | File]


@dataclass(frozen=True, kw_only=True)
class Step(Program):
    """One program of a run. Its time_limit is 60 unless given, and the four last limits need isolation."""

    stdin: str | bytes | None = None
    stdin_file: str | None = None
    required: bool = False
    files: Files = field(default_factory=dict)
    collect: Sequence[str] = ()
    isolation: Literal["fork", "fresh"] | None = None
    peer: "Step | None" = None
    memory_limit_mb: int | None = None
    stack_limit_mb: int | None = None
    process_limit: int | None = None
    write_limit_bytes: int | None = None


class RunRequest:
    """The JSON of a run, and the local file of each blob that it names. Making one reads those files."""

    def __init__(self, steps: Sequence[Step], files: Files | None, collect: Sequence[str], output_limit: int | None) -> None:
        self._digests: dict[Path, str] = {}
        self.json = without_none({
            "steps": [self._step(step) for step in steps],
            "files": self._files(files or {}),
            "collect": _paths(collect),
            "outputLimit": output_limit,
            "encoding": "base64",
        })
        self.blobs = {digest: path for path, digest in self._digests.items()}
        # A step may take a minute unless it says otherwise, and its peer a minute more.
        self.longest_seconds = sum((step.time_limit or 60) + ((step.peer.time_limit or 60) if step.peer else 0) for step in steps)

    def _step(self, step: Step) -> Json:
        return step._json() | without_none({
            "stdin": None if step.stdin is None else b64encode(as_bytes(step.stdin)).decode(),
            "stdinFile": step.stdin_file,
            "required": step.required,
            "files": self._files(step.files),
            "collect": _paths(step.collect),
            "isolation": step.isolation,
            "peer": step.peer and self._step(step.peer),
            "memoryLimit": step.memory_limit_mb,
            "stackLimit": step.stack_limit_mb,
            "processLimit": step.process_limit,
            "writeLimit": step.write_limit_bytes,
        })

    def _files(self, files: Files) -> list[Json]:
        return [self._file(path, file if isinstance(file, File) else File(file)) for path, file in files.items()]

    def _file(self, path: str, file: File) -> Json:
        entry = without_none({"path": path, "owner": file.owner, "mode": None if file.mode is None else f"{file.mode:04o}"})
        match file.content:
            case Path() as local:
                return entry | {"blob": self._digest(local)}
            case StdoutOf(step):
                return entry | {"stdoutOf": step}
            case Link(target):
                return entry | {"linkTarget": target}
            case content:
                return entry | {"content": b64encode(as_bytes(content)).decode()}

    def _digest(self, local: Path) -> str:
        if local not in self._digests:
            with local.open("rb") as file:
                self._digests[local] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[local]


def _paths(collect: Sequence[str]) -> list[str]:
    if isinstance(collect, str):
        raise TypeError(f"collect: want a list of paths, got the string {collect!r}")
    return list(collect)
