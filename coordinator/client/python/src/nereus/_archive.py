"""Local files as streams, and folders as tar archives. An archive that comes from a runner is hostile."""

import asyncio
import errno
import io
import os
import shutil
import tarfile
import threading
from collections.abc import AsyncGenerator, Generator, Iterator
from pathlib import Path, PurePath
from typing import IO

from ._errors import UnsafeDownload

_CHUNK = 256 << 10
_DEEPEST = 256  # Python before 3.13 cannot even remove folders that are nested beyond its recursion limit
_END = bytes(2 * tarfile.BLOCKSIZE)


async def in_thread(parts: Generator[bytes, None, None]) -> AsyncGenerator[bytes, None]:
    """Gathers parts into chunks, and keeps the disk's delays off the event loop."""
    reading = threading.Lock()  # a cancellation does not stop the thread

    def next_chunk() -> bytes:
        chunk = bytearray()
        with reading:
            for part in parts:
                chunk += part
                if len(chunk) >= _CHUNK:
                    break
        return bytes(chunk)

    try:
        while chunk := await asyncio.to_thread(next_chunk):
            yield chunk
    finally:
        with reading:
            parts.close()


def read(path: Path, /) -> Generator[bytes, None, None]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            yield chunk


def pack(folder: Path, /) -> Generator[bytes, None, None]:
    """Yields an archive of what lies in a folder. It follows no link, and leaves out sockets, FIFOs and devices."""
    describe = tarfile.TarFile(fileobj=io.BytesIO(), mode="w").gettarinfo  # it remembers inodes, for hard links
    for path in _walk(folder):
        if not (path.is_symlink() or path.is_file() or path.is_dir()):
            continue
        entry = describe(path, path.relative_to(folder).as_posix())
        entry.mtime = int(entry.mtime)
        yield entry.tobuf()
        if entry.isfile():
            left = entry.size
            for chunk in read(path):
                if (left := left - len(chunk)) < 0:
                    break
                yield chunk
            if left:
                raise OSError(f"{path} has changed during its upload")
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield _END


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if not path.is_symlink() and path.is_dir():
            yield from _walk(path)


def unpack(archive: IO[bytes], folder: Path) -> list[str]:
    """Fills an empty folder, and returns the names of the links that it has left out because they lead outside.

    Links are made last, when every folder exists, so that nothing is written through one.
    """
    links, left_out, folders = [], [], []
    try:
        with tarfile.open(fileobj=archive, mode="r:") as entries:
            for entry in entries:
                name = PurePath(entry.name)
                if name.anchor or ".." in name.parts:
                    raise UnsafeDownload(f"the archive's entry {entry.name!r} lies outside its folder")
                if len(name.parts) > _DEEPEST:
                    raise UnsafeDownload(f"the archive's folders are nested more than {_DEEPEST} deep")
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if entry.isdir():
                    path.mkdir(entry.mode & 0o777 | 0o700, exist_ok=True)
                    folders.append((path, entry.mtime))
                elif entry.issym() and _stays_inside(name, PurePath(entry.linkname)):
                    links.append((path, entry.linkname))
                elif entry.issym():
                    left_out.append(entry.name)
                elif entry.isfile() and not entry.issparse() and (content := entries.extractfile(entry)):
                    with _create(path, entry.mode) as file:
                        shutil.copyfileobj(content, file, _CHUNK)
                    os.utime(path, (entry.mtime, entry.mtime))
                else:
                    raise UnsafeDownload(f"the archive's entry {entry.name!r} is no file, folder or symbolic link")
            archive.seek(entries.offset)
            if archive.read(len(_END)) != _END:  # tarfile takes a missing or damaged header for the end
                raise UnsafeDownload("the archive breaks off before its end")
        for path, target in links:
            path.symlink_to(target)
        for path, modified in folders:
            os.utime(path, (modified, modified))
    except (tarfile.TarError, FileExistsError, NotADirectoryError, OverflowError, ValueError, RecursionError) as error:
        raise UnsafeDownload(f"the archive cannot be unpacked: {error}") from error
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.EILSEQ):
            raise UnsafeDownload(f"the archive has a name that this file system cannot hold: {error.strerror}") from error
        raise
    return left_out


def _create(path: Path, mode: int) -> IO[bytes]:
    """Opens a file that must not exist yet. The umask applies, and set-user bits do not."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o777 | 0o600))


def _stays_inside(link: PurePath, target: PurePath) -> bool:
    """Allows ".." only at a target's beginning. After a name, which may be another link, it could lead anywhere."""
    ups = target.parts.count("..")
    return not target.anchor and ".." not in target.parts[ups:] and ups < len(link.parts)
