"""A bad configuration stops the start. After that, nothing raises."""

import itertools
import types
from concurrent.futures import ThreadPoolExecutor

import prometheus_client
import pytest
import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageExtraInfo, PoolTransfer
from sglang.srt.observability.metrics_collector import StorageMetrics
from sglang_rig import LAYOUTS, PAGE, fill, hashes, holds_only, host_pool, indices, wiped

import kvactor
from kvactor import Code
from kvactor.sglang import _stats, _store

KEYS = hashes(2)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"memory": {"siez": "1GiB"}}, "memory.size"),
        ({"memroy": {"size": "1GiB"}}, "memroy"),
        ({"memory": "1GiB"}, "memory"),
        ({"timeouts": {"load": "200"}}, "unit"),
        ({"file": "no-such.toml"}, "no-such.toml"),
    ],
)
def test_a_bad_configuration_names_its_cause(start, extra, message):
    with pytest.raises(kvactor.InvalidInput, match=message):
        start(host_pool(), extra)


def test_decode_context_parallelism_is_refused(start):
    with pytest.raises(kvactor.InvalidInput, match="decode context parallelism"):
        start(host_pool("mla"), tp_size=2, dcp_size=2, logical_page_size=2 * PAGE)


def test_only_a_setting_that_nobody_knows_is_warned_of(start, caplog):
    start(host_pool(), {"prefetch_threshold": 64, "size": "8GiB"})
    lines = [line for line in caplog.messages if "kvactor does not use" in line]
    assert lines == ["kvactor does not use 'size' of the extra config"]


@pytest.mark.parametrize(
    "bad",
    [
        None,
        torch.arange(PAGE),
        torch.arange(2 * PAGE) + 1,
        torch.arange(2 * PAGE).flip(0),
        torch.arange(2 * PAGE) - PAGE,
        torch.arange(2 * PAGE) + 32 * PAGE,
        torch.arange(PAGE).repeat(2),
    ],
    ids=["none", "too few", "unaligned", "backwards", "negative", "past the end", "twice"],
)
@pytest.mark.parametrize("zero_copy", [0, 1])
def test_bad_indices_touch_nothing(start, bad, zero_copy):
    pool = host_pool()
    storage = start(pool, {"interface_v1": zero_copy})
    assert storage.batch_set_v1(KEYS, bad) == [False, False]
    assert storage.batch_exists(KEYS) == 0
    storage.batch_set_v1(KEYS, fill(pool, KEYS, [1, 2]))
    wiped(pool)
    assert storage.batch_get_v1(KEYS, bad) == [False, False]
    assert holds_only(pool, [], [])
    assert storage.failures == {(kind, Code.INVALID_BUFFERS): 1 for kind in ("save", "load")}


def test_a_plain_page_of_another_size_is_refused(start):
    pool = host_pool()
    storage = start(pool)
    storage.batch_set_v1(KEYS, fill(pool, KEYS, [1, 2]))
    assert storage.get(KEYS[0], torch.zeros(8)) is None
    assert not storage.set("other", torch.zeros(8))
    assert storage.failures == {(kind, Code.INVALID_BUFFERS): 1 for kind in ("save", "load")}


@pytest.mark.parametrize("stop", [lambda s: s.runtime.close(), lambda s: s.close()])
def test_every_call_of_a_stopped_backend_misses(start, stop):
    pool = host_pool()
    storage = start(pool)
    storage.batch_set_v1(KEYS, where := fill(pool, KEYS, [1, 2]))
    stop(storage)
    transfers = [PoolTransfer(name, host_indices=where, keys=KEYS) for name in ("kv", "unknown")]
    nothing = {"kv": [False, False], "unknown": [False, False]}
    assert storage.batch_exists(KEYS) == 0
    assert storage.batch_exists_v2(KEYS, transfers).kv_hit_pages == 0
    assert storage.batch_get_v1(KEYS, where) == storage.batch_set_v1(KEYS, where) == [False, False]
    assert storage.batch_get_v2(transfers) == storage.batch_set_v2(transfers) == nothing
    assert storage.batch_get(KEYS) == [None, None]
    assert not storage.set(KEYS[0], pool.get_data_page(0))
    storage.clear()
    storage.close()
    assert {"match", "load", "save"} <= {kind for kind, _ in storage.failures}


def test_one_error_does_not_end_later_saves(start, monkeypatch, caplog):
    pool = host_pool()
    storage = start(pool, {"limits": {"queued_operations": 2}}, enable_storage_metrics=True)
    real, calls, now = pool.get_page_buffer_meta, itertools.count(), [0.0]

    def flaky(where):
        if next(calls) % 100 == 7:
            raise OSError("one in a hundred")
        return real(where)

    def exported():
        labels = {"operation": "save", "code": "internal_error"}
        return prometheus_client.REGISTRY.get_sample_value("kvactor_sglang_failures_total", labels)

    monkeypatch.setattr(pool, "get_page_buffer_meta", flaky)
    monkeypatch.setattr(_stats, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    before = exported() or 0
    for at, key in enumerate(keys := hashes(400)):
        now[0] = at * 0.04
        assert storage.batch_set_v1([key], fill(pool, [key], [1])) == [at % 100 != 7]
    assert [at for at, key in enumerate(keys) if not storage.exists(key)] == [7, 107, 207, 307]
    assert storage.failures == {("save", Code.INTERNAL_ERROR): 4}
    assert exported() == before + 4
    first, last = [line for line in caplog.messages if "one in a hundred" in line]
    assert "(1 so far)" in first
    assert "(4 so far)" in last


def test_a_chain_longer_than_the_pool_keeps_its_head(start):
    pool, keys = host_pool(), hashes(12)
    storage = start(pool, {"memory": {"size": "16MiB", "max_blocks": 8}})
    where = fill(pool, keys, range(12)).split(4 * PAGE)
    saved = [
        storage.batch_set_v1(keys[at : at + 4], own, HiCacheStorageExtraInfo(keys[:at]))
        for at, own in zip((0, 4, 8), where, strict=True)
    ]
    assert saved == [[True] * 4, [True] * 4, [False] * 4]
    assert storage.batch_exists(keys) == 8
    assert storage.failures == {("save", Code.NO_SPACE): 1}


@pytest.mark.parametrize("zero_copy", [0, 1])
@pytest.mark.parametrize("placeholders", [1, 12, 1 << 18])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_prefix_keys_are_not_saved(start, monkeypatch, layout, placeholders, zero_copy):
    monkeypatch.setattr(_store, "_MOST_PLACEHOLDERS", placeholders)
    pool, keys = host_pool(layout=layout), hashes(7)
    storage = start(pool, {"interface_v1": zero_copy})
    chain = HiCacheStorageExtraInfo(keys[:5])
    assert storage.batch_set_v1(keys[5:], fill(pool, keys[5:], [3, 1]), chain) == [True, True]
    assert storage.batch_get_v1(keys, indices(wiped(pool), range(7))) == [False] * 5 + [True] * 2
    assert holds_only(pool, keys[5:], [5, 6])


def test_a_damaged_disk_costs_only_its_pages(start, tmp_path):
    pool, keys, disk = host_pool(), hashes(8), {"disk": {"path": str(tmp_path)}}
    storage = start(pool, disk)
    storage.batch_set_v1(keys, fill(pool, keys, range(8)))
    storage.close()
    page = pool.get_data_page(5 * PAGE).view(torch.uint8).numpy().tobytes()[:64]
    (file,) = [file for file in tmp_path.rglob("*") if file.is_file() and page in file.read_bytes()]
    file.write_bytes(file.read_bytes().replace(page, bytes(64)))

    storage = start(pool, disk)
    loaded = storage.batch_get_v1(keys, indices(wiped(pool), range(8)))
    assert loaded == [at != 5 for at in range(8)]
    fill(pool, keys[5:6], [5])  # A failed page holds unspecified bytes.
    assert holds_only(pool, keys, range(8))
    assert storage.batch_exists(keys) == 5
    assert storage.failures == {("load", Code.CHECKSUM_MISMATCH): 1}


def test_threads_get_exact_bytes_or_a_miss_under_eviction_and_clears(start):
    pool = host_pool()
    storage = start(pool, {"memory": {"size": "16MiB", "max_blocks": 4}})

    def work(page):
        hits = 0
        for turn, key in enumerate(hashes(100, str(page))):
            storage.batch_set_v1([key], fill(pool, [key], [page]))
            if storage.batch_get_v1([key], indices(pool, [page + 8])) == [True]:
                saved, loaded = (pool.get_data_page(at * PAGE) for at in (page, page + 8))
                assert torch.equal(saved.view(torch.uint8), loaded.view(torch.uint8))
                hits += 1
            if turn % 25 == 24:
                storage.clear()
        return hits

    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(work, range(3))) > 0


def test_statistics_are_in_sglangs_form_and_given_once(start):
    pool = host_pool()
    storage = start(pool)
    storage.batch_set_v1(KEYS, fill(pool, KEYS, [1, 2]))
    storage.batch_get_v1([KEYS[0], "absent"], indices(pool, [3, 4]))
    metrics = storage.get_stats()
    assert (metrics.backup_pgs, metrics.prefetch_pgs) == ([2], [1])
    assert [speed > 0 for speed in metrics.backup_bandwidth + metrics.prefetch_bandwidth] == [1, 1]
    assert storage.get_stats() == StorageMetrics()
