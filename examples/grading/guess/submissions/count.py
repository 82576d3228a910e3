"""Tries one number after the other, and so runs out of guesses."""

guess = 1
while input(f"{guess}\n") != "right":
    guess += 1
