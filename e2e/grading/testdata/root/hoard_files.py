"""Uses files as memory, each of them small."""

from pathlib import Path

for number in range(50):
    Path(f"/tmp/table{number}").write_bytes(b"x" * 100_000)
print(int(input()) ** 0.5)
