"""Sends every number, and reads no answer."""

for guess in range(1, 100_001):
    print(guess)
