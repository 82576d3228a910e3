import os
import time
from collections.abc import Callable
from pathlib import Path

import httpx

ADDRESS = os.environ["NEREUS_ADDR"]
CHECKOUT = Path(__file__).parents[4]
PATIENCE = 120


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def as_admin(method: str, path: str, json: object = None) -> httpx.Response:
    headers = {"Authorization": "Bearer admin-token"}
    return httpx.request(method, f"{ADDRESS}/api/v1{path}", json=json, headers=headers, timeout=PATIENCE).raise_for_status()


def restart_coordinator(signal: int) -> None:
    httpx.post(f"{os.environ['TEST_RESTART_URL']}/{signal:d}", timeout=PATIENCE).raise_for_status()
