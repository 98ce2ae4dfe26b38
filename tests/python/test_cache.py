import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rig

import kvactor
from kvactor import Code, PartState


def test_keys_follow_the_documented_chain(cache):
    def link(data):
        return hashlib.sha256(data).digest()[:16]

    first = link(b"\1" + link(b"\0tenant") + struct.pack("<4q", 0, 1, 2, 3))
    second = link(b"\1" + first + struct.pack("<4q", 4, 5, 6, 7))
    assert cache.keys(range(11), "tenant") == [first, second]
    assert cache.keys(np.arange(8, dtype=np.int32), b"tenant") == [first, second]
    assert cache.keys([1, 2, 3]) == []


def test_a_key_is_the_same_as_bytes_and_as_any_kind_of_int(cache):
    numbers = [0, 7, 2**64 - 1, 2**64, 2**128 - 1]
    cache.save(numbers, rig.data(5)).wait()
    assert rig.loaded(cache, [number.to_bytes(16, "big") for number in numbers]) == rig.data(5)
    small = np.array(numbers[:3], np.uint64)
    assert cache.match(small).wait().blocks == 3
    assert cache.match(list(small)).wait().blocks == 3
    assert cache.match(iter(numbers)).wait().blocks == 5


@pytest.mark.parametrize("key", [-1, 2**128, b"short", bytes(17), "x" * 16, 1.0, True, None])
def test_a_bad_key_is_named_by_its_position(cache, key):
    with pytest.raises(kvactor.InvalidInput, match="key 1 is neither"):
        cache.match([0, key])


def test_the_three_queries(cache):
    cache.save([0, 2, 3], rig.data(3)).wait()
    hit, miss = Code.OK, Code.MISS
    assert cache.match(range(5)).wait().codes == [hit, miss, miss, miss, miss]
    assert cache.match(range(5), "batch").wait().codes == [hit, miss, hit, hit, miss]
    assert cache.match(range(5), window=2).wait().blocks == 4


def test_a_report_has_a_code_for_each_block(cache):
    cache.save([1], rig.data(1)).wait()
    report = cache.save([1, 2], rig.data(2)).wait()
    assert (report.blocks, report.codes) == (2, [Code.ALREADY_STORED, Code.OK])
    assert report.count(Code.OK) == 1
    assert "ALREADY_STORED" in repr(report)


def test_remove_and_reset(cache):
    cache.save([1, 2], rig.data(2)).wait()
    assert cache.remove([1, 3]).wait().codes == [Code.OK, Code.MISS]
    assert cache.inspect([1, 2]).wait().states == [[PartState.ABSENT], [PartState.STORED]]
    assert cache.reset().wait() == kvactor.Epoch(1)
    assert cache.match([2]).wait().blocks == 0


def test_a_session_publishes_only_when_it_is_finished(cache):
    with cache.begin_write([1, 2], expiry=rig.TIMEOUT).wait() as session:
        assert session.report.codes == [Code.OK, Code.OK]
        with cache.join_write(session.token, [1, 2]).wait() as joined:
            cache.write(joined, rig.data(2)).wait()
        assert cache.inspect([1]).wait() == kvactor.Inspection(["kv"], [[PartState.BEING_WRITTEN]])
        cache.finish_write(session).wait()
    assert rig.loaded(cache, [1, 2]) == rig.data(2)
    assert cache.finish_write(session).status().code is Code.SESSION_ENDED


@pytest.mark.parametrize("has_bad_finish", [False, True])
def test_leaving_a_session_unfinished_frees_its_parts(cache, has_bad_finish):
    with cache.begin_write([1], expiry=rig.TIMEOUT).wait() as session:
        cache.write(session, rig.data(1)).wait()
        if has_bad_finish:
            assert cache.finish_write(session, skip=2).status().code is Code.INVALID_ARGUMENT
    assert cache.save([1], rig.data(1)).wait().codes == [Code.OK]


def test_threads_share_a_cache(cache):
    def round_trip(key):
        block = bytes([key]) * rig.BLOCK
        cache.save([key], block).wait()
        return rig.loaded(cache, [key]) == block

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(round_trip, range(200)))


MISTAKES = {
    "not one bytes": lambda cache: cache.match(bytes(16)),
    "not one bytearray": lambda cache: cache.match(bytearray(16)),
    "not one int": lambda cache: cache.match(5),
    "a 'prefix', a 'batch' or a window": lambda cache: cache.match([1], "longest"),
    "window is an int": lambda cache: cache.match([1], window=-1),
    "tokens must be a flat sequence": lambda cache: cache.keys(np.zeros((1, 4), int)),
    "salt must be": lambda cache: cache.keys([1], salt=5),
    "not valid Unicode": lambda cache: cache.keys([1], salt="\ud800"),
    "expiry is seconds": lambda cache: cache.begin_write([1], None),
    "token must be a str": lambda cache: cache.join_write(b"x", [1]),
    "not the token": lambda cache: cache.join_write("x", [1]).wait(),
    "begin_write": lambda cache: cache.write(cache.begin_write([1], 1), rig.data(1)),
    "the session is": lambda cache: cache.finish_write(None),
    "capacity is an int": lambda cache: cache.subscribe(-1),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cache, cause):
    with pytest.raises(kvactor.InvalidInput, match=cause):
        MISTAKES[cause](cache)
