"""Every kind of pool and layout gives back its exact bytes, and touches no others."""

import pytest
import torch
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.memory_pool_host import DeepSeekV4PagedHostPool, LogicalHostPool
from sglang.srt.mem_cache.pool_host.dsa import DSAIndexerPoolHost
from sglang_rig import (
    LAYOUTS,
    PAGE,
    fill,
    hashes,
    holds_only,
    host_pool,
    indices,
    mamba_pool,
    noise,
    snapshot,
    tensors,
    wiped,
)

import kvactor

POOLS = [(kind, layout) for kind in ("mha", "mla") for layout in LAYOUTS] + [("mha", "page_head")]
KEYS = hashes(4)
FROM, INTO = [1, 2, 7, 4], [32, 0, 9, 5]


def trailing(name, keys, host_indices=None):
    policy = PoolHitPolicy.TRAILING_PAGES
    return PoolTransfer(name, host_indices=host_indices, keys=keys, hit_policy=policy)


@pytest.mark.parametrize("page", [1, PAGE])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize(("kind", "layout"), POOLS)
def test_pages_come_back_in_place(start, monkeypatch, kind, layout, dtype, page):
    pool = host_pool(kind, layout, dtype=dtype, page=page)
    storage = start(pool)
    source = fill(pool, KEYS, FROM)
    with monkeypatch.context() as patch:
        for copying in ("get_data_page", "set_from_flat_data_page"):
            patch.setattr(pool, copying, None)
        assert storage.batch_exists(KEYS) == 0
        assert storage.batch_set_v1(KEYS, source) == [True] * 4
        wiped(pool)
        assert storage.batch_exists([*KEYS, "absent", KEYS[0]]) == 4
        assert storage.batch_get_v1(KEYS, indices(pool, INTO)) == [True] * 4
    assert holds_only(pool, KEYS, INTO)
    assert storage.failures == {}


@pytest.mark.parametrize("zero_copy", [0, 1])
@pytest.mark.parametrize(("kind", "layout"), POOLS)
def test_plain_and_zero_copy_calls_read_each_other(start, kind, layout, zero_copy):
    pool = host_pool(kind, layout)
    storage = start(pool, {"interface_v1": zero_copy})
    fill(pool, KEYS, FROM)
    flats = [pool.get_data_page(page * PAGE).clone() for page in FROM]
    assert storage.set(KEYS[0], flats[0])
    assert storage.batch_set(KEYS[:2], flats[:2])
    assert storage.batch_set_v1(KEYS[2:], indices(pool, FROM[2:])) == [True, True]

    targets = [pool.get_dummy_flat_data_page() for _ in range(5)]
    *got, absent = storage.batch_get([*KEYS, "absent"], targets)
    assert absent is None
    assert got[0] is targets[0]
    for flat, saved in zip([*got, storage.get(KEYS[3])], [*flats, flats[3]], strict=True):
        assert torch.equal(flat.view(torch.uint8), saved.view(torch.uint8))
    assert storage.exists(KEYS[1])
    assert not storage.exists("absent")
    assert storage.batch_get_v1(KEYS, indices(wiped(pool), INTO)) == [True] * 4
    assert holds_only(pool, KEYS, INTO)
    assert storage.failures == {}


def test_keys_and_values_of_different_widths(start):
    pool = host_pool(v_head_dim=8)
    storage = start(pool)
    for at, tensor in enumerate(tensors(pool)):
        tensor.view(torch.uint8).view(-1).copy_(noise(str(at), tensor.nbytes))
    saved = [tensor[indices(pool, FROM)].clone() for tensor in tensors(pool)]
    assert storage.batch_set_v1(KEYS, indices(pool, FROM)) == [True] * 4
    assert storage.batch_get_v1(KEYS, indices(wiped(pool), INTO)) == [True] * 4
    found = snapshot(pool)
    for tensor, rows in zip(tensors(wiped(pool)), saved, strict=True):
        tensor.view(torch.int16)[indices(pool, INTO)] = rows.view(torch.int16)
    assert len(saved) == 2
    assert found == snapshot(pool)
    with pytest.raises(kvactor.InvalidInput, match="interface_v1"):
        start(pool, {"interface_v1": 0})


def indexer_pool(layout):
    device = memory_pool.DSATokenToKVPool(
        size=256,
        page_size=64,
        dtype=torch.bfloat16,
        layer_num=2,
        device="cpu",
        kv_lora_rank=24,
        qk_rope_head_dim=8,
        kv_cache_dim=32,
        index_head_dim=128,
        enable_memory_saver=False,
    )
    pool = DSAIndexerPoolHost(
        device.get_device_pool_infos()[1].buffer_info,
        layer_mapping={0: 0, 1: 1},
        target_device_layer_num=2,
        num_host_pages=33,
        transfer_page_size=64,
        layout=layout,
        buffer_device="cpu",
        dtype=torch.bfloat16,
        pin_memory=False,
    )
    return wiped(pool)


def compressed_pool(layout):
    device = [torch.zeros(8, 48, dtype=torch.uint8) for _ in range(2)]
    return wiped(DeepSeekV4PagedHostPool("c4", device, 48, 33, PAGE, layout, pin_memory=False))


EXTRA_POOLS = [
    *[(make, layout) for make in (indexer_pool, compressed_pool) for layout in LAYOUTS],
    *[(mamba_pool, layout) for layout in LAYOUTS[1:]],
    (lambda layout: mamba_pool(layout, side_state=True), "page_first"),
    (lambda layout: host_pool("mha", layout), "layer_first"),
]


@pytest.mark.parametrize(("make", "layout"), EXTRA_POOLS)
def test_an_extra_pool_has_pages_of_its_own(start, make, layout):
    main, extra = host_pool("mha", layout), make(layout)
    storage = start(main)
    storage.register_mem_host_pool_v2(main, PoolName.KV)
    storage.register_mem_host_pool_v2(extra, PoolName.SWA)

    def transfers(main_indices, extra_indices):
        return [
            PoolTransfer(PoolName.KV, host_indices=main_indices, keys=KEYS),
            PoolTransfer(PoolName.SWA, host_indices=extra_indices, keys=KEYS),
        ]

    done = {"kv": [True] * 4, "swa": [True] * 4}
    sources = fill(main, KEYS, FROM), fill(extra, KEYS, FROM, "extra")
    assert storage.batch_set_v2(transfers(*sources)) == done
    assert storage.batch_exists(KEYS) == 4
    targets = indices(wiped(main), INTO), indices(wiped(extra), INTO)
    assert storage.batch_get_v2(transfers(*targets)) == done
    assert holds_only(main, KEYS, INTO)
    assert holds_only(extra, KEYS, INTO, "extra")


@pytest.mark.parametrize("zero_copy", [0, 1])
def test_a_main_pool_without_bytes_remembers_its_pages(start, zero_copy):
    pool = LogicalHostPool(16 * PAGE, PAGE)
    storage = start(pool, {"interface_v1": zero_copy})
    assert storage.batch_set_v1(KEYS[:2], indices(pool, [1, 2])) == [True, True]
    assert storage.set(KEYS[2], pool.get_data_page(0))
    assert storage.batch_exists(KEYS) == 3
    assert storage.batch_get_v1(KEYS, indices(pool, FROM)) == [True, True, True, False]


def test_a_prefix_counts_only_where_every_pool_can_restore_it(start):
    keys = hashes(10)
    main, state, window, index = host_pool(), mamba_pool(), host_pool(), host_pool()
    storage = start(main)
    storage.batch_set_v1(keys[:9], fill(main, keys[:9], range(9)))
    for name, pool, pages in [
        ("mamba", state, [0, 2, 4, 7, 9]),
        ("swa", window, [0, 2, 3, 4, 6, 7]),
        ("indexer", index, [0, 1, 2, 3, 4, 5, 7]),
    ]:
        storage.register_mem_host_pool_v2(pool, name)
        own = [keys[page] for page in pages]
        storage.batch_set_v2([trailing(name, own, fill(pool, own, pages))])

    wanted = [trailing("mamba", ["?"]), trailing("swa", ["?", "?"]), PoolTransfer("indexer")]
    for pools, ends in enumerate([list(range(1, 10)), [1, 3, 5, 8], [1, 5, 8], [1, 5]]):
        result = storage.batch_exists_v2(keys, wanted[:pools])
        assert (result.kv_hit_pages, result.restorable_prefix_pages) == (ends[-1], ends)
    assert result.extra_pool_hit_pages == {"kv": 9, "mamba": 8, "swa": 8, "indexer": 6}
    assert storage.batch_exists_v2(hashes(3, "other"), wanted).kv_hit_pages == 0
    assert storage.failures == {}


@pytest.mark.parametrize("layout", ["page_unified", "page_first_kv_split", "next_years"])
def test_an_unknown_layout_is_refused(start, layout):
    pool = host_pool()
    pool.layout = layout
    with pytest.raises(kvactor.InvalidInput, match=f"'{layout}'; kvactor knows layer_first"):
        start(pool)
