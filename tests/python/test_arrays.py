import array
import ctypes
import itertools
import mmap

import numpy as np
import pytest
import rig
from rig import BLOCK

import kvactor
from kvactor import Code


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class LegacyDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class Forged:
    """numpy's capsule with one field of its `DLManagedTensorVersioned` changed."""

    def __init__(self, offset, kind, value):
        self.capsule = np.zeros(BLOCK, np.uint8).__dlpack__(max_version=(1, 0))
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        kind.from_address(pointer_of(self.capsule, b"dltensor_versioned") + offset).value = value

    def __dlpack__(self, **_):
        return self.capsule


class Gives:
    def __init__(self, answer):
        self.answer = answer

    def __dlpack__(self, **_):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def closed_mmap():
    with mmap.mmap(-1, BLOCK) as memory:
        return memory


KINDS = {
    "bytearray": lambda: bytearray(2 * BLOCK),
    "memoryview": lambda: memoryview(bytearray(2 * BLOCK + 1))[1:],
    "array": lambda: array.array("f", bytes(2 * BLOCK)),
    "mmap": lambda: mmap.mmap(-1, 2 * BLOCK),
    "ctypes": lambda: (ctypes.c_uint16 * (BLOCK // 2) * 2)(),
    "numpy": lambda: np.zeros((2, 4, BLOCK // 8), np.float16),
    "records": lambda: np.zeros(BLOCK, [("Old", "u1"), ("new", "u1")]),
    "dlpack": lambda: OnlyDlpack(np.zeros((2, BLOCK // 4), np.float32)),
    "legacy dlpack": lambda: LegacyDlpack(np.zeros((2, BLOCK // 4), np.float32)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_array_is_used_in_place(cache, kind):
    cache.save([1, 2], rig.data(2)).wait()
    memory = KINDS[kind]()
    cache.load([1, 2], memory).wait()
    assert bytes(getattr(memory, "values", memory)) == rig.data(2)
    cache.save([3, 4], memory).wait()
    assert rig.loaded(cache, [3, 4]) == rig.data(2)


def test_an_array_of_no_dimensions_is_one_item(runtime):
    cache = rig.open_cache(runtime, 8, 1)
    cache.save([1], np.array(2.5)).wait()
    for wrap in (np.asarray, OnlyDlpack):
        into = np.array(0.0)
        cache.load([1], wrap(into)).wait()
        assert into == 2.5


def test_empty_arrays_hold_no_bytes(cache):
    assert cache.load([], np.zeros((0, BLOCK), np.uint8)).wait().codes == []
    assert cache.save([], b"").wait().codes == []
    cache.save([1], [[np.zeros((3, 0))[::-1], rig.data(1), OnlyDlpack(np.zeros(0))]]).wait()
    assert rig.loaded(cache, [1]) == rig.data(1)
    with pytest.raises(kvactor.InvalidInput, match="too short"):
        cache.load([1], bytearray()).wait()


FORMS = {
    "whole": lambda view, wrap: wrap(view),
    "list": lambda view, wrap: [wrap(block) for block in view],
    "paged": lambda view, wrap: kvactor.PagedLayout(wrap(view)).select(range(len(view))),
}


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDlpack])
@pytest.mark.parametrize("form", FORMS)
def test_a_view_is_served_in_row_major_order_or_refused(runtime, form, wrap):
    cuts = [slice(None), slice(1, 3), slice(None, None, 2), slice(2, 3), slice(None, None, -1)]
    views = itertools.product(itertools.product(cuts, repeat=3), itertools.permutations(range(3)))
    served = 0
    for number, (cut, order) in enumerate(views):
        whole = np.zeros((6, 4, 4), np.uint16)
        expected = whole.copy()
        view, expected_view = (each[1:5][cut].transpose(order) for each in (whole, expected))
        keys = [(number << 8) + block for block in range(len(view))]
        size_bytes = view[0].nbytes
        cache = rig.open_cache(runtime, size_bytes, 1)
        values = np.arange(1, view.size + 1, dtype=np.uint16)
        try:
            buffers = FORMS[form](view, wrap)
            cache.load(keys, buffers, skip=len(keys)).wait()
        except kvactor.InvalidInput:
            assert min(view.strides) < 0 or view.strides[-1] != view.itemsize
            continue
        served += 1
        cache.save(keys, values).wait()
        cache.load(keys, buffers).wait()
        expected_view[...] = values.reshape(view.shape)
        assert (whole == expected).all(), (cut, order)
        cache.remove(keys).wait()
        cache.save(keys, buffers).wait()
        assert rig.loaded(cache, keys, size_bytes) == values.tobytes()
        cache.remove(keys).wait()
    assert served > 100


def test_many_runs_in_all_are_fine_if_each_block_has_few(runtime):
    blocks = 1025
    cache = rig.open_cache(runtime, 2048, 1)
    pages = np.zeros((1024, blocks, 2), np.uint8).swapaxes(0, 1)
    report = cache.load(range(blocks), pages).wait(check=False)
    assert report.count(Code.MISS) == blocks


def zeros(*shape):
    return np.zeros(shape, np.uint8)


REFUSED = {
    "backwards": lambda: zeros(BLOCK)[::-1],
    "repeat": lambda: np.broadcast_to(zeros(8), (1, 8, 8)),
    "overlap": lambda: np.lib.stride_tricks.as_strided(zeros(BLOCK), (1, 8, 8), (64, 4, 1)),
    "gaps in the last axis": lambda: zeros(1, 8, 8).swapaxes(1, 2),
    "blocks on its first axis": lambda: zeros(8, 16)[:, :8],
    "pointers": lambda: np.full(BLOCK // 8, None),
    "Python objects": lambda: (ctypes.py_object * (BLOCK // 8))(),
    "holds pointers": lambda: memoryview(np.zeros(BLOCK // 8, [("field", "O")])),
    "str is neither": lambda: "x" * BLOCK,
    "mmap does not give its memory": closed_mmap,
    "ndarray does not give its memory": lambda: np.zeros(BLOCK // 8, "datetime64[s]"),
    "needs a gradient": lambda: Gives(RuntimeError("it needs a gradient")),
    "no such dtype": lambda: Gives(TypeError("no such dtype")),
    "gave no DLPack": lambda: Gives(None),
    "1.x tensor": lambda: Forged(0, ctypes.c_uint32, 2),
    "only a copy": lambda: Forged(24, ctypes.c_uint64, 2),
    "device type 10": lambda: Forged(40, ctypes.c_int32, 10),
    "4 bits": lambda: Forged(53, ctypes.c_uint8, 4),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_memory_that_cannot_be_served_is_refused_by_the_call(cache, cause):
    for call in (cache.load, cache.save):
        with pytest.raises(kvactor.InvalidInput, match=cause):
            call([1], REFUSED[cause]())


def test_a_layout_of_closed_memory_says_so():
    with pytest.raises(kvactor.InvalidInput, match="does not give its memory"):
        kvactor.PagedLayout(closed_mmap())


def test_read_only_memory_is_saved_but_never_loaded_into(cache):
    frozen = np.frombuffer(rig.data(1), np.uint8).reshape(1, BLOCK)
    paged = kvactor.PagedLayout(frozen).select([0])
    for key, memory in enumerate([rig.data(1), frozen, OnlyDlpack(frozen), [frozen], paged]):
        cache.save([key], memory).wait()
        assert rig.loaded(cache, [key]) == rig.data(1)
        with pytest.raises(kvactor.InvalidInput, match="read-only"):
            cache.load([key], memory)
