import numpy as np
import pytest
import rig
from rig import BLOCK, LAYERS

import kvactor
from kvactor import Buffers, Code, Gap, PagedLayout


def test_a_page_is_one_index_of_each_array_in_turn(cache):
    random = np.random.default_rng(1)
    layers = [random.integers(1, 256, (2, 10, 8), np.uint8) for _ in range(LAYERS)]
    layout = PagedLayout(layers, axis=1)
    assert (layout.page_count, layout.page_bytes) == (10, BLOCK)
    cache.save([1, 2], layout.select([7, 3])).wait()
    assert rig.loaded(cache, [2]) == b"".join(layer[:, 3].tobytes() for layer in layers)

    expected = np.stack(layers)
    expected[:, :, [0, 9]] = expected[:, :, [7, 3]]
    cache.load([1, 2], PagedLayout(iter(layers), axis=-2).select(np.array([0, 9]))).wait()
    assert (np.stack(layers) == expected).all()


def test_a_gap_is_saved_as_zeros_and_left_out_of_a_load(cache):
    cache.save([1], [[b"a" * 16, Gap(40), b"b" * 8]]).wait()
    assert rig.loaded(cache, [1]) == b"a" * 16 + bytes(40) + b"b" * 8
    tails = np.ones((2, 8), np.uint8)
    cache.load([1], PagedLayout([Gap(56), tails]).select([1])).wait()
    assert tails.tobytes() == b"\1" * 8 + b"b" * 8


def test_a_skipped_block_needs_no_memory(cache):
    assert cache.save([1, 2], [None, rig.data(1)], skip=1).wait().codes == [Code.SKIPPED, Code.OK]
    pages = np.zeros((1, BLOCK), np.uint8)
    cache.load([1, 2], PagedLayout(pages).select([-1, 0]), skip=1).wait()
    assert pages.tobytes() == rig.data(1)


def test_segments_by_address(cache):
    memory = np.frombuffer(rig.data(2), np.uint8)
    addresses = memory.ctypes.data + np.array([96, 64, 32, 0], np.uint64)
    buffers = Buffers.from_addresses(addresses, [32] * 4, 2, owner=memory)
    assert len(buffers) == 2
    cache.save([1, 2], buffers).wait()
    assert rig.loaded(cache, [1, 2]) == memory.reshape(4, 32)[::-1].tobytes()


@pytest.mark.parametrize("ids", [[0, 4], [0, -1], [1, 1], [0], [0, 1, 2]])
def test_a_load_with_bad_page_ids_writes_nothing(cache, ids):
    cache.save([1, 2], rig.data(2)).wait()
    whole = np.zeros((6, BLOCK), np.uint8)
    with pytest.raises(kvactor.InvalidInput):
        cache.load([1, 2], PagedLayout(whole[1:5]).select(ids)).wait()
    assert not whole.any()


OVERLAPPING = {
    "one array twice": lambda pages: [pages[0]] * 2,
    "within a block": lambda pages: [[pages[0, :32], pages[0, 31:63]], pages[1]],
    "in each page": lambda pages: PagedLayout([pages[:, :32], pages[:, 31:63]]).select([0, 1]),
}


@pytest.mark.parametrize("form", OVERLAPPING)
def test_arrays_that_overlap_are_saved_but_never_loaded_into(cache, form):
    pages = np.ones((2, BLOCK), np.uint8)
    cache.save([1, 2], OVERLAPPING[form](pages)).wait()
    pages[:] = 0
    with pytest.raises(kvactor.InvalidInput, match="the arrays of a load overlap"):
        cache.load([1, 2], OVERLAPPING[form](pages))
    assert not pages.any()


def test_memory_that_a_load_leaves_alone_may_overlap(runtime):
    cache = rig.open_cache(runtime, parts=[kvactor.Part("a", 8), kvactor.Part("b", 8)])
    cache.save([1, 2], b"a" * 8 + b"b" * 8 + b"A" * 8 + b"B" * 8).wait()
    into = bytearray(16)
    cache.load([1, 2], [into] * 2, skip=1).wait()
    assert into == b"A" * 8 + b"B" * 8
    pages = np.zeros((2, 8), np.uint8)
    cache.load([1, 2], PagedLayout([pages] * 2).select([0, 1]), groups=["a", "b"]).wait()
    assert pages.tobytes() == b"a" * 8 + b"B" * 8


PAGES = np.zeros((2, BLOCK), np.uint8)
MISTAKES = {
    "one number of pages": lambda _: PagedLayout([PAGES, PAGES[:1]]),
    r"have \[\]": lambda _: PagedLayout([]),
    "no pages": lambda _: PagedLayout(np.zeros((0, 2, 4))[:, ::-1]),
    "no axis 2": lambda _: PagedLayout(PAGES, axis=2),
    "axis must be an int": lambda _: PagedLayout(PAGES, axis=None),
    "gaps in the last axis": lambda _: PagedLayout(PAGES, axis=1),
    "arrays must be a sequence": lambda _: PagedLayout(5),
    "a gap's size": lambda _: PagedLayout([PAGES, Gap(-1)]),
    "block_ids must be": lambda _: PagedLayout(PAGES).select([0.5]),
    "select": lambda cache: cache.load([1, 2], PagedLayout(PAGES)),
    "not 3 blocks of one size": lambda cache: cache.load([1, 2, 3], PAGES),
    "too long": lambda cache: cache.load([1], PAGES).wait(),
    "do not make 2 blocks": lambda _: Buffers.from_addresses([8], [8], 2),
    "blocks is an int": lambda _: Buffers.from_addresses([], [], -1),
    "addresses must be a sequence": lambda _: Buffers.from_addresses(8, [8], 1),
    "gpu is an int": lambda _: Buffers.from_addresses([8], [8], 1, gpu="cuda:0"),
    "is null": lambda cache: cache.save([1], Buffers.from_addresses([0], [BLOCK], 1)).wait(),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cache, cause):
    with pytest.raises(kvactor.InvalidInput, match=cause):
        MISTAKES[cause](cache)
