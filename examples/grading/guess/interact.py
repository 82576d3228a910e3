"""The problem: find a secret number from 1 to 1,000,000 in 20 guesses. Each is answered by "higher", "lower" or "right".

interact.py TEST talks to the submission on stdin and stdout, and prints its ruling to stderr.
"""

import os
import sys
from pathlib import Path


def finds(secret: int) -> bool:
    for _ in range(20):
        try:
            guess = int(sys.stdin.buffer.readline(100))
        except ValueError:
            return False
        try:
            os.write(1, b"right\n" if guess == secret else b"higher\n" if guess < secret else b"lower\n")
        except BrokenPipeError:
            pass  # The submission need not wait for the answer to its last guess.
        if guess == secret:
            return True
    return False


print("passed" if finds(int(Path(sys.argv[1]).read_text())) else "wrong answer", file=sys.stderr)
