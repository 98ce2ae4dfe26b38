import contextlib
import os
import tempfile

import pytest
from sglang_rig import create, extra_config, server


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Where a test's nodes meet. A socket's path is too short for pytest's own folders."""
    for name in [name for name in os.environ if name.startswith("KVACTOR_")]:
        monkeypatch.delenv(name)
    with tempfile.TemporaryDirectory() as path, server():
        yield path


@pytest.fixture
def start(folder):
    """Starts a rank's backend through SGLang's factory."""
    with contextlib.ExitStack() as stack:

        def start(pool, extra=(), **fields):
            storage = create(pool, extra_config(folder, **dict(extra)), **fields)
            stack.callback(storage.close)
            return storage

        yield start
