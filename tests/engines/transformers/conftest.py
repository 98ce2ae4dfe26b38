import pytest
import torch
from prefix_support import start


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Idle OpenMP threads spin, which a busy machine pays for many times over."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def runtime():
    with start(memory={"size": "16MiB"}) as started:
        yield started
