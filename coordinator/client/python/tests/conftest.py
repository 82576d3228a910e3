"""These tests need a real cluster, and e2e/python starts them with one.

Its environment 1 has Debian. The tokens are admin-token and those in e2e/python/testdata, of which NEREUS_TOKEN is course-token.
"""

import gc
import os
from collections.abc import Iterator

import pytest
from helpers import ADDRESS, until
from proxy import Proxy

import nereus


@pytest.fixture(autouse=True)
def garbage_is_collected_after_each_test() -> Iterator[None]:
    """What was dropped unclosed then fails the test that dropped it. The collector need not look at older objects, which saves time."""
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture
def client() -> Iterator[nereus.Client]:
    with nereus.Client() as client:
        yield client


@pytest.fixture
def box(client: nereus.Client) -> Iterator[nereus.Runner]:
    with client.runner(1) as box:
        yield box


@pytest.fixture
def proxy() -> Iterator[Proxy]:
    with Proxy(ADDRESS) as proxy:
        yield proxy


@pytest.fixture
def proxied(proxy: Proxy) -> Iterator[nereus.Client]:
    with nereus.Client(proxy.address) as client:
        yield client


@pytest.fixture(autouse=True)
def no_runner_is_left() -> Iterator[None]:
    os.umask(0o022)
    yield
    with nereus.Client(ADDRESS, "admin-token") as admin:
        try:
            until(lambda: not admin.runners())  # the coordinator releases some by itself, a little after its answer
        finally:
            for runner in admin.runners():
                runner.release()
