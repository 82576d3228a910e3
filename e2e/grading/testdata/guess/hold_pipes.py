"""Exits, and leaves a child that keeps the interactor's pipes open."""

import os
import signal

if os.fork() == 0:
    os.setsid()
    signal.pause()
