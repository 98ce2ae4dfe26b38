import os

import pytest
import torch


@pytest.fixture(autouse=True)
def _a_gpu_and_no_outside_configuration(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    for name in list(os.environ):
        if name.startswith("KVACTOR_"):
            monkeypatch.delenv(name)
    torch.manual_seed(0)
