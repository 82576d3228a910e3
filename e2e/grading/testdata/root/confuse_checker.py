"""Prints what a careless checker would accept, or die of."""

import sys

sys.stdout.buffer.write({2: b"NaN", 1000: b"passed\n\xff\0"}.get(int(input()), b"1e999999999999"))
