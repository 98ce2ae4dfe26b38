import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("sandbox")


@pytest.fixture
def box():
    from sandbox import Sandbox

    # A socket's path is too short for pytest's own folders.
    with tempfile.TemporaryDirectory() as folder:
        yield Sandbox(Path(folder))
