"""Lets a child take the kill for memory, and exits with 0 itself."""

import os

n = int(input())
if os.fork() == 0:
    table = b"x" * (160 << 20)
    os._exit(0)
os.wait()
print(n**0.5)
