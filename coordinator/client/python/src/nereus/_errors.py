"""The errors, and which answer becomes which."""

import json
import re
from http.client import responses

from ._results import Json, StreamName


class NereusError(Exception):
    """The base of all errors of this package."""


class ConnectionFailed(NereusError):
    """The coordinator could not be reached, or did not answer."""


class AnswerLost(ConnectionFailed):
    """The connection broke during a request that must not be repeated. It may have been carried out."""


class OutputLost(NereusError):
    """While no client was attached, the program wrote more than its runner retains. Reading can go on behind the gap."""

    def __init__(self, stream: StreamName, lost: int) -> None:
        super().__init__(stream, lost)
        self.stream, self.lost = stream, lost

    def __str__(self) -> str:
        return f"{self.lost} bytes of {self.stream} are no longer retained"


class UnsafeDownload(NereusError):
    """A download is over its limit, or its archive is damaged or has an entry that cannot be made safely."""


class NoSnapshot(NereusError):
    """A runner has ended and left no snapshot."""


class Refusal(NereusError):
    """An answer that is no success. retry_after is the seconds that the coordinator asks to wait, if it does."""

    def __init__(self, status: int, body: Json, retry_after: float | None = None) -> None:
        super().__init__(status, body, retry_after)  # so that it can be pickled
        self.status, self.retry_after, self._body = status, retry_after, body
        self.message = str(body.get("message") or responses.get(status, "unknown status"))

    def __str__(self) -> str:
        return f"{self.message} ({self.status})"


class BadRequest(Refusal):
    """400, 422: the message names the field."""


class Unauthorized(Refusal):
    """401: the token is missing or wrong."""


class Forbidden(Refusal):
    """403: the token may not do this."""


class NotFound(Refusal):
    """404: there is no such environment, snapshot or execution, or it is another caller's."""


class Conflict(Refusal):
    """409: a snapshot is of another image than its environment's, or a step cannot be isolated beside a running program."""


class RunnerGone(Refusal):
    """410: the runner has ended, is unknown, or is another caller's."""

    @property
    def reason(self) -> str | None:
        """Why it has ended, such as "drained". None if it is unknown or another caller's."""
        ended = re.match(r"runner \S+ has ended: (\w+)", self.message)
        return ended[1] if ended else None

    @property
    def snapshot_id(self) -> str | None:
        """The snapshot that it has left, once that is stored."""
        return self._body.get("snapshotId")


class TooLarge(Refusal):
    """413: the message names the limit."""


class BadPath(Refusal):
    """424: a path in the runner is missing, closed or of the wrong type."""


class MissingBlobs(Refusal):
    """424: the store lacks files of a run."""

    @property
    def digests(self) -> list[str]:
        return list(self._body["missingBlobs"])


class QuotaExceeded(Refusal):
    """429: the token has all the runners, or all the store, that it may have."""

    @property
    def quota(self) -> str:
        """The token's setting: "max_runners" or "max_store_mb"."""
        return str(self._body["quota"])


class Overloaded(Refusal):
    """Any other 429, or no runner came in time."""


class ServerError(Refusal):
    """500 and above."""


class Unavailable(ServerError):
    """502, 503, 504: a node, Nomad, the store or the coordinator is out of reach. The runner may well live."""


class Unsupported(ServerError):
    """501: the runner's sandbox or driver cannot do this."""


class StoreFull(ServerError):
    """507: the store has no room for a blob or a snapshot."""


_BY_STATUS: dict[int, type[Refusal]] = {
    400: BadRequest, 401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: RunnerGone, 413: TooLarge, 422: BadRequest,
    424: BadPath, 429: Overloaded, 501: Unsupported, 502: Unavailable, 503: Unavailable, 504: Unavailable, 507: StoreFull,
}


def refusal(status: int, content: bytes, retry_after: str) -> Refusal:
    try:
        body = json.loads(content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        body = {"message": content[:1000].decode(errors="replace").strip()}  # a proxy's words, or none
    kind: type[Refusal]
    match body:
        case {"missingBlobs": _}:
            kind = MissingBlobs
        case {"quota": _}:
            kind = QuotaExceeded
        case {"errorCode": "NOMAD_OVERLOAD"}:
            kind = Overloaded
        case {"errorCode": "NOMAD_UNREACHABLE"}:
            kind = Unavailable
        case _:
            kind = _BY_STATUS.get(status, ServerError if status >= 500 else Refusal)
    return kind(status, body, int(retry_after) if retry_after.isdecimal() else None)


def no_runner_came(error: NereusError) -> bool:
    return isinstance(error, Overloaded) and error.status == 500
