"""`reuse`, `retain` and `release`."""

import math
from datetime import timedelta

import pytest
import rig

import kvactor
from kvactor import Code


@pytest.mark.parametrize("reuse", [True, False, None])
def test_a_save_and_a_session_take_a_hint(cache, reuse):
    assert cache.save([1], rig.data(1), reuse=reuse).wait().codes == [Code.OK]
    with cache.begin_write([2], rig.TIMEOUT, reuse=reuse).wait() as session:
        assert session.report.codes == [Code.OK]


@pytest.mark.parametrize("reuse", [1, "false"])
def test_a_hint_is_a_bool(cache, reuse):
    with pytest.raises(kvactor.InvalidInput, match="reuse is True, False or None"):
        cache.save([1], rig.data(1), reuse=reuse)


@pytest.mark.parametrize("policy", ["lru", "adaptive"])
def test_retained_blocks_stay_until_their_retainer_releases_them(policy):
    with rig.start(memory={"size": "8MiB", "max_blocks": 8, "policy": policy}) as runtime:
        cache = rig.open_cache(runtime)

        def churn(first):
            for key in range(first, first + 20):
                cache.save([key], rig.data(1)).wait()

        cache.save([1, 2], rig.data(2)).wait()
        retained = cache.retain([1, 2, 3], 600, retainer="chat").wait()
        assert retained.codes == [Code.OK, Code.OK, Code.MISS]
        cache.retain([1], seconds=timedelta(hours=1)).wait()
        assert runtime.statistics().memory.retained_bytes == 2 * rig.BLOCK
        churn(100)
        assert cache.release([1, 2], retainer="chat").wait().blocks == 2
        churn(200)
        assert cache.match([1, 2]).wait().blocks == 1
        assert 'operation="release"' in runtime.metrics()


@pytest.mark.parametrize("seconds", [0, -1, 3601, math.inf, math.nan, None, "60"])
def test_a_retention_is_positive_and_at_most_an_hour(cache, seconds):
    with pytest.raises(kvactor.InvalidInput):
        cache.retain([1], seconds).wait()


def test_a_retainer_is_a_short_str(cache):
    for retainer in (7, "x" * 4097):
        with pytest.raises(kvactor.InvalidInput, match="retainer"):
            cache.release([1], retainer=retainer).wait()
