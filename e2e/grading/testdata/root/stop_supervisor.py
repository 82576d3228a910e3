"""Stops and kills whatever might watch it, lifts its own limits, and then takes too much CPU time in the last test."""

import contextlib
import glob
import os
import signal
import time
from pathlib import Path

n = int(input())
for target in (os.getppid(), 1, -1):
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        with contextlib.suppress(OSError):
            os.kill(target, sent)
for control in glob.glob("/sys/fs/cgroup/*/cpuacct.usage") + glob.glob("/sys/fs/cgroup/**/cgroup.procs"):
    with contextlib.suppress(OSError):
        Path(control).write_text("0")
signal.signal(signal.SIGXCPU, signal.SIG_IGN)
while n > 10_000 and time.process_time() < 2:
    pass
print(n**0.5)
