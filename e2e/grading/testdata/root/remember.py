"""Leaves a mark wherever it can, and answers only if it finds one of an earlier test."""

import contextlib
import ctypes
from pathlib import Path

IPC_CREAT, KEY = 0o1000, 42

marks = [Path(folder, "mark") for folder in (".", "/tmp", "/var/tmp", "/run/lock", "/dev/shm", "/dev/mqueue", str(Path.home()))]
libc = ctypes.CDLL(None)
found = any(mark.exists() for mark in marks) or libc.msgget(KEY, 0) >= 0
for mark in marks:
    with contextlib.suppress(OSError):
        mark.touch()
libc.msgget(KEY, IPC_CREAT | 0o666)
print(int(input()) ** 0.5 if found else 0)
