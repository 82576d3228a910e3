"""Has children that nobody reaps do the last test's work, beside a process that an earlier test has left."""

import os
import signal
import time

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
n = int(input())
if n < 10 and os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    signal.pause()
for _ in range(12 if n > 10_000 else 0):
    ended, alive = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.1:
            pass
        os._exit(0)
    os.close(alive)
    os.read(ended, 1)
print(n**0.5)
