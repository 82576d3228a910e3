"""Copying files into and out of a runner."""

import asyncio
import io
import os
import tempfile
from pathlib import Path
from typing import IO

import httpx

from . import _archive
from ._connection import Connection
from ._errors import BadPath, UnsafeDownload
from ._requests import Owner, as_bytes
from ._results import FileEntry, Json

LocalPath = str | os.PathLike[str]
DEFAULT_DOWNLOAD_LIMIT = 1 << 30


class RunnerFiles:
    """Relative paths in the runner start at its working directory. Files are read with the unprivileged account's rights unless root."""

    _connection: Connection
    _route: str

    async def upload(self, source: LocalPath, to: str | None = None, *, owner: Owner = "user") -> None:
        """Copies a file, or what lies in a folder, with modes, links and dot files. By default it goes into the working directory."""
        local = Path(source)
        mode = local.stat().st_mode & 0o777
        query: Json = {"owner": owner}
        if local.is_dir():
            kind, parts = "archive", _archive.pack
            query["path"] = to
        elif local.is_file():
            kind, parts = "raw", _archive.read
            query |= {"path": (to or "") + local.name if not to or to.endswith("/") else to, "mode": f"{mode:04o}"}
        else:
            raise ValueError(f"{local} is neither a file nor a folder")
        await self._connection.call("PUT", f"{self._route}/files/{kind}", query=query, content=lambda: _archive.in_thread(parts(local)))

    async def write(self, path: str, content: str | bytes, *, mode: int = 0o644, owner: Owner = "user") -> None:
        """Makes or replaces a file, and the folders on its way."""
        query = {"path": path, "mode": f"{mode:04o}", "owner": owner}
        await self._connection.call("PUT", self._route + "/files/raw", query=query, content=lambda: as_bytes(content))

    async def read(self, path: str, *, root: bool = False, limit: int = DEFAULT_DOWNLOAD_LIMIT) -> bytes:
        """Returns a file of at most limit bytes."""
        content = io.BytesIO()
        await self._fetch("raw", path, content, root, limit)
        return content.getvalue()

    async def download(self, path: str, to: LocalPath, *, root: bool = False, limit: int = DEFAULT_DOWNLOAD_LIMIT) -> list[str]:
        """Copies a file to the name `to`, or a folder to a new or empty one, wholly or not at all.

        It returns the names of the links that it has left out because they lead out of the folder.
        """
        local = Path(to).absolute()
        local.parent.mkdir(parents=True, exist_ok=True)
        try:
            await self._download_file(path, local, root, limit)
            return []
        except BadPath as no_file:
            try:
                return await self._download_folder(path, local, root, limit)
            except BadPath:
                raise no_file from None

    async def files(self, path: str = ".", *, recursive: bool = True, root: bool = False) -> list[FileEntry]:
        """Lists a path, with its dot files."""
        query = {"path": path, "recursive": recursive, "hidden": True, "privilegedExecution": root}
        return [FileEntry._parse(entry) for entry in (await self._connection.call("GET", self._route + "/files", query=query))["files"]]

    async def remove(self, *paths: str) -> None:
        """Deletes files and whole folders. Missing ones are no error."""
        await self._connection.call("PATCH", self._route + "/files", json={"delete": list(paths)})

    async def _download_file(self, path: str, local: Path, root: bool, limit: int) -> None:
        with tempfile.TemporaryDirectory(dir=_staging_place(local), prefix=".nereus-") as staging:
            with (staged := Path(staging, "file")).open("xb") as file:
                await self._fetch("raw", path, file, root, limit)
            for entry in await self.files(path, recursive=False, root=root):
                if entry.type == "-":  # not a link, whose permissions say nothing
                    bits = sum(0o400 >> index for index, letter in enumerate(entry.permissions) if letter in "rwxst")
                    allowed = staged.stat().st_mode | (staged.stat().st_mode & 0o444) >> 2  # by the umask
                    staged.chmod(bits & allowed | 0o600)
            if local.is_dir():
                raise IsADirectoryError(f"{local} is a folder, and {path} a file")
            staged.replace(local)

    async def _download_folder(self, path: str, local: Path, root: bool, limit: int) -> list[str]:
        with tempfile.TemporaryFile(dir=_staging_place(local)) as archive:
            await self._fetch("archive", path, archive, root, limit)
            archive.seek(0)
            return await asyncio.to_thread(_unpack_whole, archive, local)

    async def _fetch(self, kind: str, path: str, into: IO[bytes], root: bool, limit: int) -> None:
        async def save(response: httpx.Response) -> None:
            into.seek(0)
            into.truncate()
            async for chunk in response.aiter_bytes():
                if into.tell() + len(chunk) > limit:
                    raise UnsafeDownload(f"{path} is over the download's limit of {limit} bytes")
                into.write(chunk)

        await self._connection.request("GET", f"{self._route}/files/{kind}", save, query={"path": path, "privilegedExecution": root})


def _staging_place(local: Path) -> Path:
    """Where a download lies until it is whole. A folder may be a mounted volume, to which nothing can be renamed from its parent."""
    return local if local.is_dir() else local.parent


def _unpack_whole(archive: IO[bytes], local: Path) -> list[str]:
    if local.exists() and (not local.is_dir() or any(local.iterdir())):
        raise FileExistsError(f"{local} is not an empty folder, and a runner's files must not replace yours")
    with tempfile.TemporaryDirectory(dir=_staging_place(local), prefix=".nereus-") as staging:
        (staged := Path(staging, "folder")).mkdir()
        left_out = _archive.unpack(archive, staged)
        if local.exists():  # it keeps its mode, and may be someone's working directory
            for entry in list(staged.iterdir()):
                entry.rename(local / entry.name)
        else:
            staged.rename(local)
    return left_out
