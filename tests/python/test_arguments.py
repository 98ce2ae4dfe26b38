"""How the extension takes the arguments of a call."""

import array
import math
import sys

import numpy as np
import pytest
import rig
from rig import BLOCK

import kvactor
from kvactor import Code, PagedLayout


def test_every_argument_may_be_given_by_its_name(cache):
    layout = PagedLayout(pages := np.zeros((2, BLOCK), np.uint8))
    cache.save(buffers=rig.data(1), keys=[1]).wait(check=True)
    assert cache.load(keys=[1], buffers=layout.select(block_ids=[1])).wait_for(limit=rig.TIMEOUT)
    assert pages[1].tobytes() == rig.data(1)
    assert cache.match(keys=[2, 1], query="batch").wait().codes == [Code.MISS, Code.OK]


def test_a_keyword_may_be_built_at_run_time(cache):
    options = {"".join(["trace", "_id"]): "built"}
    assert cache.match([1], **options).status().labels.trace_id == "built"


MISFITS = {
    "missing its argument 'buffers'": lambda cache: cache.load([1]),
    "missing its argument 'keys'": lambda cache: cache.match(query="batch"),
    "multiple values for argument 'keys'": lambda cache: cache.remove([1], keys=[1]),
    "at most 2 positional arguments, but 3": lambda cache: cache.match([1], "prefix", 2),
    "at most 0 positional arguments": lambda cache: cache.flush().wait(False),
    "'window'; the options are": lambda cache: cache.load([1], bytearray(BLOCK), window=1),
    "unexpected keyword argument 'timeout'": lambda cache: cache.flush().wait(timeout=1),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_call_that_does_not_fit_the_signature_is_a_type_error(cache, cause):
    with pytest.raises(TypeError, match=cause):
        MISFITS[cause](cache)


IDS = {
    "tuple": (3, 1),
    "range": range(3, 0, -2),
    "numpy's ints": [np.int8(3), np.uint64(1)],
    "int64": np.array([3, 1]),
    "int32": np.array([3, 1], np.int32),
    "uint8": np.array([3, 1], np.uint8),
    "big-endian": np.array([3, 1], ">i8"),
    "strided": np.array([3, 2, 1])[::2],
    "array": array.array("q", [3, 1]),
}


@pytest.mark.parametrize("kind", IDS)
def test_block_ids_are_any_sequence_of_ints(cache, kind):
    pages = np.frombuffer(rig.data(4), np.uint8).reshape(4, BLOCK)
    cache.save([1, 2], PagedLayout(pages).select(IDS[kind])).wait()
    assert rig.loaded(cache, [1, 2]) == pages[[3, 1]].tobytes()


@pytest.mark.parametrize("ids", [[2**63], np.array([1.0]), np.array([[1]]), np.array(1), b"\1", 1])
def test_other_block_ids_are_refused(ids):
    with pytest.raises(kvactor.InvalidInput, match="block_ids must be"):
        PagedLayout(np.zeros((2, BLOCK), np.uint8)).select(ids)


def test_the_usual_calls_run_no_python_code_and_keep_no_reference(runtime, cache, no_collector):
    layout = PagedLayout(np.zeros((2, BLOCK), np.uint8))
    keys, ids, into = [bytes(16)], np.array([1]), bytearray(BLOCK)

    def calls():
        saved = cache.save(keys, layout.select([0]), parts=["kv"], skip=0).wait()
        loaded = cache.load(keys, layout.select(ids), timeout=math.inf, trace_id="t").wait()
        return saved.blocks, loaded.blocks, cache.load(keys, into, timeout=30).wait().blocks

    def references():
        return list(map(sys.getrefcount, (cache, layout, keys, keys[0], ids, into)))

    calls()
    before, entered = references(), []
    with runtime.correlation.scope(1):
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        try:
            blocks = *calls(), cache.match(keys, "batch").wait().blocks
        finally:
            sys.setprofile(None)
    assert (blocks, entered, references()) == ((1, 1, 1, 1), [calls.__code__], before)
