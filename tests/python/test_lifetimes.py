import gc
import queue
import threading
import weakref

import numpy as np
import pytest
import rig
from rig import BLOCK, TIMEOUT

import kvactor
from kvactor import Buffers, Code, PagedLayout

pytestmark = pytest.mark.usefixtures("no_collector")


class Holder:
    def method(self, _):
        return 7


class Dlpack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


FORMS = {
    "array": lambda pages: pages,
    "list": lambda pages: [[pages]],
    "dlpack": Dlpack,
    "layout": lambda pages: PagedLayout(pages).select([0]),
    "addresses": lambda pages: Buffers.from_addresses([pages.ctypes.data], [BLOCK], 1, owner=pages),
}


@pytest.mark.parametrize("form", FORMS)
def test_buffers_outlive_a_dropped_operation_and_no_more(cache, dam, form):
    pages = np.full((1, BLOCK), 7, np.uint8)
    freed = threading.Event()
    weakref.finalize(pages, freed.set)
    cache.save([2], FORMS[form](pages))
    del pages
    gc.collect(0)
    assert not freed.is_set()
    dam.open()
    assert freed.wait(TIMEOUT)
    assert rig.loaded(cache, [2]) == b"\7" * BLOCK


def test_a_bytearray_cannot_be_resized_until_the_wait_has_returned(cache, dam):
    load = cache.load([1], into := bytearray(BLOCK))
    with pytest.raises(BufferError):
        into.clear()
    dam.open()
    load.wait()
    into.clear()


def test_a_callback_finds_the_buffers_released(cache):
    source = np.zeros(BLOCK, np.uint8)
    alive, seen = weakref.ref(source), queue.SimpleQueue()
    save = cache.save([1], source)
    del source
    save.then(lambda _: seen.put(alive()))
    assert seen.get(timeout=TIMEOUT) is None


def test_a_cycle_through_an_operation_is_collected_once_it_is_complete(cache, dam):
    holder = Holder()
    holder.pages = np.zeros(BLOCK, np.uint8)
    buffers = Buffers.from_addresses([holder.pages.ctypes.data], [BLOCK], 1, owner=holder)
    holder.save = cache.save([2], buffers)
    alive = weakref.ref(holder)
    del holder, buffers
    gc.collect()
    assert alive() is not None
    done = threading.Event()
    alive().save._then(done.set)
    dam.open()
    assert done.wait(TIMEOUT)
    gc.collect()
    assert alive() is None


def test_a_runtime_lives_as_long_as_a_cache_of_it():
    runtime = rig.start()
    alive, correlation = weakref.ref(runtime), runtime.correlation
    cache = rig.open_cache(runtime)
    del runtime
    assert cache.save([1], rig.data(1)).status()
    del cache
    assert alive() is None
    with pytest.raises(kvactor.Error) as raised:
        correlation.push(1)
    assert raised.value.code is Code.SHUT_DOWN


@pytest.mark.parametrize("through", ["request callback", "sink"])
def test_a_runtime_whose_callback_refers_to_it_is_collected(through):
    holder = Holder()
    holder.runtime = rig.start()
    if through == "sink":
        holder.runtime.start_tracing(sink=holder.method)
    else:
        holder.runtime.correlation.set_request_callback(holder.method)
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    assert alive() is None


def test_a_runtime_that_an_exception_drops_still_calls_its_sink():
    program = """
        seen = []
        def traced():
            runtime = rig.start()
            runtime.start_tracing(sink=seen.append)
            rig.open_cache(runtime).flush().wait()
            return runtime
        def fail():
            return [traced(), 1 / 0]
        try:
            fail()
        except ZeroDivisionError:
            print(len(seen) > 0)
    """
    assert rig.output_of(program) == ["True"]


def test_a_runtime_that_dies_on_its_completion_thread_leaves_no_thread():
    program = """
        import time
        def threads():
            return len(os.listdir("/proc/self/task"))
        before = threads()
        cache = rig.open_cache(rig.start())
        dam = rig.Dam(cache)
        cache.save([1], rig.data(1))
        del cache
        dam.open()
        # Nothing announces the end of a thread that nobody joins.
        while threads() > before:
            time.sleep(0.01)
        print("gone")
    """
    assert rig.output_of(program) == ["gone"]
