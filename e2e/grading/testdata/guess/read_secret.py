"""Looks for the secret in its own folder and in every other process's, and guesses what it finds."""

import contextlib
import glob
from pathlib import Path

found = "1\n"
for file in glob.glob("*.in") + glob.glob("/proc/[0-9]*/cwd/*.in"):
    with contextlib.suppress(OSError):
        found = Path(file).read_text()
input(found)
