"""The problem: read a number, and print its square root to within 0.000001.

check.py OUTPUT ANSWER prints its ruling.
"""

import sys
from decimal import Decimal
from pathlib import Path


def is_right(output: bytes, answer: str) -> bool:
    try:
        return abs(Decimal(output.decode()) - Decimal(answer)) <= Decimal("0.000001")
    except (ArithmeticError, ValueError):  # The output may be anything, such as NaN or no text at all.
        return False


print("passed" if is_right(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]).read_text()) else "wrong answer")
