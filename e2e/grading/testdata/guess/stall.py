"""Waits for the interactor, which waits for it."""

input()
