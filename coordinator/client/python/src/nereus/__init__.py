"""Runs untrusted code in Nereus's containers, and says why each program ended. Begin with Client or AsyncClient."""

from ._blocking import Client, Execution, Forks, Runner, Snapshot
from ._client import AsyncClient
from ._errors import (
    AnswerLost,
    BadPath,
    BadRequest,
    Conflict,
    ConnectionFailed,
    Forbidden,
    MissingBlobs,
    NereusError,
    NoSnapshot,
    NotFound,
    OutputLost,
    Overloaded,
    QuotaExceeded,
    Refusal,
    RunnerGone,
    ServerError,
    StoreFull,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unsupported,
    UnsafeDownload,
)
from ._execution import AsyncExecution
from ._requests import File, Link, StdoutOf, Step
from ._results import CollectedFile, Evidence, FileEntry, Output, Result, RunnerStatus, RunResult, StepResult, Usage, Verdict
from ._runner import AsyncForks, AsyncRunner, AsyncSnapshot

__all__ = [
    "Client", "Runner", "Execution", "Snapshot", "Forks",
    "AsyncClient", "AsyncRunner", "AsyncExecution", "AsyncSnapshot", "AsyncForks",
    "Step", "File", "Link", "StdoutOf",
    "Result", "RunResult", "StepResult", "CollectedFile", "Output", "Verdict", "Evidence", "Usage", "RunnerStatus", "FileEntry",
    "NereusError", "ConnectionFailed", "AnswerLost", "OutputLost", "UnsafeDownload", "NoSnapshot",
    "Refusal", "BadRequest", "Unauthorized", "Forbidden", "NotFound", "Conflict", "RunnerGone", "TooLarge", "BadPath", "MissingBlobs",
    "QuotaExceeded", "Overloaded", "ServerError", "Unavailable", "Unsupported", "StoreFull",
]
