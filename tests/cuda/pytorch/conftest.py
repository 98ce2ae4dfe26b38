import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from torch_rig import PLACES, place


@pytest.fixture(autouse=True)
def _a_gpu_and_no_outside_configuration(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    for name in list(os.environ):
        if name.startswith("KVACTOR_"):
            monkeypatch.delenv(name)
    torch.manual_seed(0)


@pytest.fixture(params=PLACES)
def tables(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[dict[str, Any]]:
    """An engine's configuration, for each place that keeps blocks."""
    with place(request.param, tmp_path) as its_tables:
        yield its_tables
