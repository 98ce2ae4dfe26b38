import asyncio
import queue
import sys
import threading

import pytest
import rig
from rig import BLOCK, LAYERS, TIMEOUT

import kvactor
from kvactor import Code


def test_a_failure_raises_unless_it_is_not_checked(cache):
    cache.save([1], rig.data(1)).wait()
    load = cache.load([1, 2], bytearray(2 * BLOCK))
    assert load.wait(check=False).codes == [Code.OK, Code.MISS]
    assert not load.status()
    with pytest.raises(kvactor.Error) as raised:
        load.wait()
    assert (raised.value.code, raised.value.report.blocks) == (Code.MISS, 1)


def test_it_goes_on_after_a_timed_wait(cache, dam):
    load = cache.load([1], into := bytearray(BLOCK))
    assert not load.ready()
    assert not load.wait_for(0.06)
    dam.open()
    assert load.wait_for(TIMEOUT)
    assert into == rig.data(1)


def test_cancel_and_the_end_of_a_with_block_stop_it(cache, dam):
    into = bytearray(BLOCK)
    first = cache.load([1], into)
    first.cancel()
    with cache.load([1], into) as second:
        pass
    assert second.ready()
    assert first.status().code is second.status().code is Code.CANCELLED
    dam.open()
    rig.run_callbacks(cache)
    assert into == bytes(BLOCK)


WAITS = {
    "wait": lambda load: load.wait().blocks,
    "wait_for": lambda load: load.wait_for(TIMEOUT),
    "wait_layer": lambda load: load.wait_layer(0),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_releases_the_gil(cache, dam, wait):
    load = cache.load([1], bytearray(BLOCK))
    with rig.no_preemption():
        # The load starts only once the dam's callback has had the GIL to return.
        dam.open()
        assert WAITS[wait](load)


def test_a_short_match_and_a_small_load_keep_the_gil(cache, no_collector):
    into, go, ran = bytearray(BLOCK), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    with rig.no_preemption():
        # This leaves the other thread waiting for `go`, and then for the GIL.
        other.start()
        go.set()
        started = [call for _ in range(200) for call in (cache.match([1]), cache.load([1], into))]
        assert ran == []
    other.join()
    assert all(operation.wait_for(TIMEOUT) for operation in started)


def test_layers_are_waited_for_one_by_one(cache):
    cache.save([1], rig.data(1)).wait()
    load = cache.load([1], into := bytearray(BLOCK))
    for layer in range(LAYERS):
        assert load.wait_layer(layer)
        end = (layer + 1) * BLOCK // LAYERS
        assert into[:end] == rig.data(1)[:end]
    with pytest.raises(kvactor.InvalidInput, match="no layer 4"):
        load.wait_layer(LAYERS)
    with pytest.raises(kvactor.InvalidInput, match="no CUDA stream"):
        load.wait_layer(0, stream=0)
    assert cache.load([2], into).wait_layer(0, check=False).code is Code.MISS


def test_a_callback_runs_on_another_thread_and_may_wait(cache):
    seen = queue.SimpleQueue()

    def callback(save):
        seen.put((threading.get_ident(), save.wait().codes, rig.loaded(cache, [1])))

    cache.save([1], rig.data(1)).then(callback)
    thread, codes, block = seen.get(timeout=TIMEOUT)
    assert thread != threading.get_ident()
    assert (codes, block) == ([Code.OK], rig.data(1))


def test_what_a_callback_raises_is_reported_and_stops_nothing(cache, monkeypatch):
    seen = queue.SimpleQueue()
    monkeypatch.setattr(sys, "unraisablehook", lambda raised: seen.put(raised.exc_type))
    cache.flush().then(lambda _: 1 / 0)
    assert seen.get(timeout=TIMEOUT) is ZeroDivisionError
    rig.run_callbacks(cache)
    with pytest.raises(TypeError, match="must be callable"):
        cache.flush().then(None)


def test_awaiting_leaves_the_loop_running(cache, dam):
    async def main():
        load = cache.load([1], into := bytearray(BLOCK))
        asyncio.get_running_loop().call_soon(dam.open)
        assert (await load).blocks == 1
        assert into == rig.data(1)
        found = await asyncio.gather(cache.match([1]), cache.match([2]))
        assert [report.blocks for report in found] == [1, 0]
        with pytest.raises(kvactor.Error, match="MISS"):
            await cache.load([2], into)

    asyncio.run(main())


def test_cancelling_a_task_frees_the_buffers_first(cache, dam):
    load = cache.load([1], into := bytearray(BLOCK))

    async def main():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await load

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    into.clear()
    assert load.status().code is Code.CANCELLED
    # Its callback now finds the loop closed.
    dam.open()
    rig.run_callbacks(cache)


async def _in_a_task(load):
    task = asyncio.ensure_future(load)
    task.cancel()
    await task


async def _in_a_gather(load):
    both = asyncio.gather(load, asyncio.Event().wait())
    both.cancel()
    await both


async def _with_no_time_left(load):
    await asyncio.wait_for(load, 0)


async def _in_a_group_that_fails(load):
    async with asyncio.TaskGroup() as group:
        group.create_task(load)
        raise TimeoutError


@pytest.mark.parametrize(
    "abandon", [_in_a_task, _in_a_gather, _with_no_time_left, _in_a_group_that_fails]
)
def test_a_task_that_is_cancelled_before_its_first_step_frees_the_buffers(cache, dam, abandon):
    load = cache.load([1], into := bytearray(BLOCK))

    async def main():
        with pytest.raises((asyncio.CancelledError, TimeoutError, ExceptionGroup)):
            await abandon(load)
        assert load.ready()

    asyncio.run(main())
    assert load.status().code is Code.CANCELLED
    dam.open()
    rig.run_callbacks(cache)
    assert into == bytes(BLOCK)


def test_several_tasks_may_await_one_operation(cache, dam):
    async def main():
        match = cache.match([1])
        tasks = [asyncio.ensure_future(match) for _ in range(2)]
        asyncio.get_running_loop().call_soon(dam.open)
        return [report.blocks for report in await asyncio.gather(match, *tasks)]

    assert asyncio.run(main()) == [1, 1, 1]
