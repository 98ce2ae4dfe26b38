import math
from datetime import timedelta

import numpy as np
import pytest
import rig

import kvactor
from kvactor import After, Code, Part, PartState


@pytest.mark.parametrize("timeout", [0.001, np.float32(0.001), timedelta(milliseconds=1), 0])
def test_a_deadline_ends_an_operation_that_is_waiting(cache, dam, timeout):
    with pytest.raises(kvactor.Timeout) as raised:
        cache.load([1], bytearray(rig.BLOCK), timeout=timeout).wait()
    assert raised.value.report.codes == [Code.SDK_TIMEOUT]


@pytest.mark.parametrize("timeout", [None, math.inf, 10**400, timedelta.max], ids=type)
def test_a_long_timeout_does_not_overflow(cache, timeout):
    assert cache.save([1], rig.data(1), timeout=timeout, after=After()).status()


def test_a_full_runtime_refuses_when_asked_to(cache, dam):
    assert cache.save([2], rig.data(1), when_full="refuse").status().code is Code.OVERLOADED
    assert not cache.save([2], rig.data(1), when_full="wait").ready()


@pytest.mark.parametrize("skip", [1, np.int64(1), [True, False], np.array([True, False])])
def test_skip_is_a_count_or_flags(cache, skip):
    assert cache.save([1, 2], rig.data(2), skip=skip).wait().codes == [Code.SKIPPED, Code.OK]


def test_parts_and_groups(runtime):
    cache = rig.open_cache(runtime, parts=[Part("a", 8), Part("b", 8)], groups={"ab": ["a", "b"]})
    cache.save([1], b"B" * 8, parts=["b"]).wait()
    cache.save([2, 3], b"aaaaaaaabbbbbbbb" * 2, groups=["a", "ab"]).wait()
    no, yes = PartState.ABSENT, PartState.STORED
    assert cache.inspect([1, 2, 3]).wait().states == [[no, yes], [yes, no], [yes, yes]]
    assert rig.loaded(cache, [1, 3], 8, parts=["b"]) == b"B" * 8 + b"b" * 8


def test_labels_come_back_in_the_status(cache):
    labels = cache.match([1], trace_id="größe", external_id=2**64 - 1).status().labels
    assert (labels.trace_id, labels.external_id) == ("größe", 2**64 - 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("timeout", -1),
        ("timeout", math.nan),
        ("timeout", "1s"),
        ("when_full", "drop"),
        ("skip", -1),
        ("skip", True),
        ("skip", [0]),
        ("parts", "kv"),
        ("groups", 1),
        ("after", 0),
        ("after", After(stream=1, event=1)),
        ("trace_id", 1),
        ("external_id", 2**64),
    ],
)
def test_a_bad_option_is_named(cache, name, value):
    with pytest.raises(kvactor.InvalidInput, match=f"(?i){name}"):
        cache.save([1], rig.data(1), **{name: value})


def test_an_unknown_option_lists_the_known_ones(cache):
    with pytest.raises(TypeError, match="'time_out'; the options are timeout, when_full"):
        cache.match([1], time_out=1)
