import asyncio
import contextvars
import sys
import threading

import pytest
import rig

import kvactor
from kvactor import OperationKind


def external_id(operation):
    return operation.status().labels.external_id


def test_scopes_nest_and_an_option_overrides_them(runtime, cache):
    with runtime.correlation.scope(1):
        with runtime.correlation.scope(2):
            assert external_id(cache.match([1])) == 2
            assert external_id(cache.match([1], external_id=3)) == 3
        assert external_id(cache.match([1])) == 1
    assert external_id(cache.match([1])) == 0


def test_interleaved_tasks_keep_their_own_scopes(runtime, cache):
    async def request(number):
        with runtime.correlation.scope(number):
            await asyncio.sleep(0)
            return external_id(cache.match([1]))

    async def serve():
        return await asyncio.gather(request(1), request(2))

    assert asyncio.run(serve()) == [1, 2]


def test_a_scope_may_end_in_another_context(runtime, cache):
    def stream():
        with runtime.correlation.scope(1):
            yield external_id(cache.match([1]))

    tokens = stream()
    assert contextvars.copy_context().run(next, tokens) == 1
    tokens.close()
    assert external_id(cache.match([1])) == 0


def test_a_scope_labels_only_its_own_runtime(cache):
    with kvactor.Runtime(memory={"size": "1MiB"}) as other, other.correlation.scope(1):
        assert external_id(cache.match([1])) == 0


def test_a_thread_is_named_by_its_native_id(runtime):
    runtime.correlation.push(5, threading.get_native_id())
    assert [runtime.correlation.pop(), runtime.correlation.pop()] == [5, 0]
    with pytest.raises(kvactor.InvalidInput, match="thread is an int"):
        runtime.correlation.push(5, -1)


def test_a_scope_may_outlast_its_runtime(runtime, cache):
    with runtime.correlation.scope(1):
        runtime.close()
    assert cache.match([1]).status().code is kvactor.Code.SHUT_DOWN


def test_the_request_callback_labels_the_kinds_that_it_names(runtime, cache):
    seen = []
    correlation = runtime.correlation
    correlation.set_request_callback(lambda asked: seen.append(asked) or 9, [OperationKind.SAVE])
    with pytest.raises(kvactor.Error, match="ALREADY_CONFIGURED"):
        correlation.set_request_callback(lambda _: 8)
    assert external_id(cache.match([1])) == 0
    labels = cache.save([1], rig.data(1)).status().labels
    assert labels.external_id == 9
    thread = threading.get_native_id()
    assert seen == [kvactor.Request(thread, OperationKind.SAVE, labels.operation_id)]


def test_a_request_callback_that_fails_has_declined(runtime, cache, monkeypatch):
    raised = []
    monkeypatch.setattr(sys, "unraisablehook", lambda hooked: raised.append(hooked.exc_type))
    runtime.correlation.set_request_callback(lambda _: "no id")
    runtime.correlation.push(4)
    assert external_id(cache.match([1])) == 4
    assert raised == [kvactor.InvalidInput]


def test_bad_kinds_are_refused(runtime):
    with pytest.raises(kvactor.InvalidInput, match="kinds must be a sequence"):
        runtime.correlation.set_request_callback(print, OperationKind.LOAD)
    with pytest.raises(kvactor.Error, match="KIND_NOT_FOUND"):
        runtime.correlation.set_request_callback(print, [200])
