import gc
import os

import pytest
import rig


@pytest.fixture(autouse=True)
def _no_outside_configuration(monkeypatch):
    for name in list(os.environ):
        if name.startswith("KVACTOR_"):
            monkeypatch.delenv(name)


@pytest.fixture
def runtime():
    with rig.start() as started:
        yield started


@pytest.fixture
def cache(runtime):
    return rig.open_cache(runtime)


@pytest.fixture
def dam(cache):
    """Key 1 is in the cache, with `rig.data(1)`."""
    cache.save([1], rig.data(1)).wait()
    closed = rig.Dam(cache)
    yield closed
    closed.open()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()
