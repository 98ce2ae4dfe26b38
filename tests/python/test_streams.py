"""What a copy of GPU memory waits for by default. PyTorch, CuPy and the GPUs are stand-ins."""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import pytest
import rig
from test_arrays import Forged

import kvactor

GPUS = 2
HALF = rig.BLOCK // 2


class GpuArray:
    """Its capsule says that it is on a GPU. The runtime refuses the address, and never reads it."""

    def __init__(self, gpu=0):
        self.gpu = gpu
        self.streams = []

    def __dlpack__(self, stream=None, **_):
        self.streams.append(stream)
        # The device's type, of which 2 is CUDA, is followed by its index.
        return Forged(40, ctypes.c_uint64, 2 | self.gpu << 32).capsule


class Tensor(GpuArray):
    __module__ = "torch"


class Stream:
    def __init__(self, library, gpu, ptr):
        self.library, self.gpu, self.ptr = library, gpu, ptr

    def record(self):
        return self

    def is_capturing(self):
        return self.library.is_capturing

    def wait_stream(self, other):
        assert (self.ptr, self.library.current_gpu) == (0, other.gpu)
        self.library.awaited.append(other.gpu)

    wait_event = wait_stream


class Library:
    """It has the calls of both `torch.cuda` and `cupy.cuda`, and starts on side streams."""

    def __init__(self):
        self.awaited = []
        self.is_capturing = False
        self.current_gpu = None
        self.defaults = [Stream(self, gpu, 0) for gpu in range(GPUS)]
        self.currents = [Stream(self, gpu, 100 + gpu) for gpu in range(GPUS)]
        self.default_stream = self.defaults.__getitem__
        self.current_stream = self.get_current_stream = self.currents.__getitem__
        self.is_initialized = self.is_available = lambda: True
        self.is_current_stream_capturing = lambda: self.is_capturing
        self.device_count = lambda: GPUS
        self.runtime = SimpleNamespace(getDeviceCount=self.device_count)
        self.Stream = SimpleNamespace(null=self.defaults[0])

    @contextlib.contextmanager
    def device(self, gpu):
        self.current_gpu = gpu
        yield
        self.current_gpu = None

    Device = device


@pytest.fixture(params=["torch.cuda", "cupy.cuda"])
def library(request, monkeypatch):
    monkeypatch.setitem(sys.modules, request.param, stand_in := Library())
    return stand_in


def on_gpu(gpu):
    return kvactor.Buffers.from_addresses([4096], [rig.BLOCK], 1, gpu=gpu)


def pages(*arrays):
    return kvactor.PagedLayout(arrays).select([0])


FORMS = {
    "array": lambda: Tensor(1),
    "list": lambda: [[bytearray(HALF), Tensor(1)]],
    "paged": lambda: pages(Tensor(1), Tensor(1)),
    "addresses": lambda: on_gpu(1),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_copy_waits_for_the_stream_that_is_current_at_its_call(cache, library, form):
    buffers = FORMS[form]()
    assert library.awaited == []
    cache.save([1], buffers).status()
    cache.load([1], buffers, after=None).status()
    with cache.begin_write([1], expiry=rig.TIMEOUT).wait() as session:
        cache.write(session, buffers).status()
    assert library.awaited == [1, 1, 1]


def test_it_waits_on_every_gpu_of_the_buffers(cache, library):
    cache.save([1], pages(Tensor(1), Tensor(0))).status()
    assert library.awaited == [0, 1]


def test_no_wait_is_added_where_none_is_needed(cache, library):
    cache.save([1], rig.data(1)).wait()
    cache.save([2], Tensor(), after=kvactor.After()).status()
    assert not cache.save([2], on_gpu(GPUS)).status()
    library.currents[0] = library.defaults[0]
    cache.save([2], Tensor()).status()
    assert library.awaited == []


def test_a_graph_capture_is_left_alone(cache, library):
    library.is_capturing = True
    cache.save([1], Tensor()).status()
    assert library.awaited == []


def test_an_array_of_another_library_is_given_the_default_stream_at_each_call(cache):
    other, tensor = GpuArray(), Tensor()
    selection = pages(other, tensor)
    for _ in range(2):
        cache.save([1], selection).status()
    assert (other.streams, tensor.streams) == ([None, 1, 1], [None])
    assert "torch" not in sys.modules
