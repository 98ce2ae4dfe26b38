"""Pages are shared by exactly the ranks whose bytes are the same."""

import pytest
import torch
from huggingface_hub import constants
from sglang.srt.mem_cache.hicache_storage import PoolTransfer
from sglang.srt.runtime_context import get_parallel
from sglang_rig import (
    extra_config,
    fill,
    hashes,
    holds_only,
    host_pool,
    indices,
    mamba_pool,
    server,
)

import kvactor

KEYS = hashes(3)
FP8 = {"dtype": torch.float8_e4m3fn}
RANK = {"tp_size": 2, "pp_size": 2, "attn_cp_size": 2}

# Each changes the server's arguments, the pool or the rank. Most leave a page's size as it is.
CHANGES = {
    "model": ({"model_path": "test/other"}, {}, {}),
    "revision": ({"revision": "v2"}, {}, {}),
    "weight version": ({"weight_version": "7"}, {}, {}),
    "quantization": ({"quantization": "awq"}, {}, {}),
    "rope": ({"json_model_override_args": '{"rope_theta": 5}'}, {}, {}),
    "draft": ({"speculative_draft_model_path": "test/draft"}, {}, {}),
    "float16": ({}, {"dtype": torch.float16}, {}),
    "fp8": ({}, {**FP8, "head_dim": 32}, {}),
    "layout": ({}, {"layout": "page_first_direct"}, {}),
    "page size": ({}, {"page": 8, "head_dim": 8}, {}),
    "heads": ({}, {"head_num": 4, "head_dim": 8}, {}),
    "layers": ({}, {"start_layer": 3, "end_layer": 6}, {}),
    **{name: ({}, {}, {name: 1}) for name in ("tp_rank", "pp_rank", "attn_cp_rank")},
    **{name: ({}, {}, {name: 4}) for name in RANK},
}


def save(storage):
    assert all(storage.batch_set_v1(KEYS, fill(storage.mem_pool_host, KEYS, [1, 2, 3])))
    return storage


@pytest.mark.parametrize("change", CHANGES)
def test_one_difference_is_a_miss_also_after_a_restart(start, tmp_path, change):
    arguments, pool, rank = CHANGES[change]
    disk = {"disk": {"path": str(tmp_path), "size": "16MiB"}}
    save(start(host_pool(), disk, **RANK)).close()
    start(host_pool(), disk, **RANK)
    with server(**arguments):
        other = start(host_pool(**pool), **{**RANK, **rank})
        assert other.batch_exists(KEYS) == 0
        assert other.failures == {}
    assert start(host_pool(), **RANK).batch_exists(KEYS) == 3


def test_the_two_fp8_formats_differ_though_both_are_stored_as_bytes(start):
    assert host_pool(**FP8).dtype == host_pool(dtype=torch.float8_e5m2).dtype
    with server(kv_cache_dtype="fp8_e4m3"):
        save(start(host_pool(**FP8)))
        assert start(host_pool(**FP8)).batch_exists(KEYS) == 3
    with server(kv_cache_dtype="fp8_e5m2"):
        assert start(host_pool(dtype=torch.float8_e5m2)).batch_exists(KEYS) == 0


def test_a_hub_model_whose_branch_has_moved_misses(start, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def download(commit):
        model = tmp_path / "models--test--model"
        for file, text in [("refs/main", commit), (f"snapshots/{commit}/model.bin", commit)]:
            (model / file).parent.mkdir(parents=True, exist_ok=True)
            (model / file).write_text(text)

    download("a" * 40)
    unvouched = {"revision": None}
    save(start(host_pool(), unvouched))
    assert start(host_pool(), unvouched).batch_exists(KEYS) == 3
    download("b" * 40)
    assert start(host_pool(), unvouched).batch_exists(KEYS) == 0


@pytest.mark.parametrize(
    ("name", "make", "shared"),
    [("mamba", mamba_pool, 0), ("draft", host_pool, 0), ("draft", lambda: host_pool("mla"), 3)],
)
def test_beside_mla_only_replicated_pools_are_shared(start, name, make, shared):
    writer, reader = (start(host_pool("mla"), tp_rank=rank, tp_size=2) for rank in (0, 1))
    save(writer).register_mem_host_pool_v2(pool := make(), name)
    reader.register_mem_host_pool_v2(make(), name)
    writer.batch_set_v2([PoolTransfer(name, host_indices=fill(pool, KEYS, [1, 2, 3]), keys=KEYS)])
    assert writer.batch_exists_v2(KEYS, [PoolTransfer(name)]).kv_hit_pages == 3
    assert reader.batch_exists(KEYS) == 3
    assert reader.batch_exists_v2(KEYS, [PoolTransfer(name)]).kv_hit_pages == shared


def test_data_parallel_replicas_share_pages_but_not_a_folder(start, tmp_path):
    replicas = []
    with server(dp_size=2):
        for replica in (0, 1):
            with get_parallel().override(dp_rank=replica):
                replicas.append(start(host_pool(), {"disk": {"path": str(tmp_path)}}))
        save(replicas[0])
        assert replicas[1].batch_exists(KEYS) == 3
    assert {path.name for path in tmp_path.iterdir()} == {"dp0-pp0-cp0-tp0", "dp1-pp0-cp0-tp0"}


def test_every_rank_saves_if_the_servers_hosts_are_no_cluster(start, caplog):
    assert not start(host_pool("mla")).requires_rank_local_backup
    with server(nnodes=2):
        assert start(host_pool("mla")).requires_rank_local_backup
    assert "spans hosts" in caplog.text


def test_a_rank_without_a_pool_leaves_its_pages_on_another_node(start, folder):
    tables = {name: extra_config(folder)[name] for name in ("memory", "cluster", "timeouts")}
    with kvactor.Runtime(tables):
        save(start(host_pool(), {"memory": {"size": 0}})).close()
        again = start(pool := host_pool(), {"memory": {"size": 0}})
        assert again.batch_get_v1(KEYS, indices(pool, [6, 5, 4])) == [True] * 3
        assert holds_only(pool, KEYS, [6, 5, 4])
