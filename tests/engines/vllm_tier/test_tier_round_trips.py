"""Chunks go from vLLM's GPU cache through its CPU tier to kvactor, and back."""

import random

import pytest
from tier_rig import CHUNK_BYTES, prompt, transfer_config

from kvactor import Cache

TOKENS = prompt(1, 100)
DISK = {"disk": {"path": "kv", "size": "64MiB"}}

ENGINES = {
    "plain": {},
    "without a GPU cache": {"local_hits": False},
    "asynchronous": {"overlap": True},
    "two ranks": {"tp": 2},
    "two stages": {"pp": 2},
    "large chunks": {"blocks_per_chunk": 3},
    "windows": {"kinds": ("full", "window") * 2},
    "mamba": {"kinds": ("full", "mamba") * 2},
}


@pytest.mark.parametrize("name", ENGINES)
def test_a_prompt_comes_back_from_the_pool_and_after_a_restart_from_disk(start, name):
    engine = start(tier=DISK, **ENGINES[name])
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    engine.flush()
    engine.stop()
    restarted = start(tier=DISK, **ENGINES[name])
    assert restarted.hit(TOKENS) == 96
    assert restarted.counts["kvactor_tier_loaded_chunks", "disk"] > 0
    assert restarted.hit(TOKENS + prompt(2, 100)) == 96
    assert restarted.hit(TOKENS + prompt(2, 100)) == 192


def test_a_mamba_model_hits_the_partial_chunk_at_a_prompts_end(start):
    def finer_hashes(config):
        config.cache_config.prefix_match_unit = 4

    engine = start(adjust=finer_hashes, **ENGINES["mamba"])
    assert [engine.hit(prompt(1, 14)), engine.hit(prompt(1, 14))] == [0, 12]
    # vLLM need not wait for a partial chunk if it has whole ones.
    assert engine.hit(prompt(2, 110)) == 0
    assert engine.hit(prompt(2, 110)) in (96, 108)


def test_it_works_under_a_multi_connector(start):
    children = {"connectors": [transfer_config()]}
    multi = {"kv_connector": "MultiConnector", "kv_role": "kv_both"}
    engine = start(transfer=multi | {"kv_connector_extra_config": children})
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    engine.core.collective_rpc("update_weights", args=(1,))
    assert engine.hit(TOKENS) == 0


def test_what_the_cpu_tier_has_evicted_comes_from_kvactor(start):
    engine = start(local_hits=False, cpu_chunks=12)
    prompts = [prompt(seed, 100) for seed in range(6)]
    assert [engine.serve(each) for each in prompts * 2] == [0] * 6 + [96] * 6
    assert engine.counts["kvactor_tier_loaded_chunks", "memory"] == 36
    for direction in ("read", "write"):
        counted = engine.counts[f"kv_offload_tiering_{direction}_bytes", "1:KvactorTier"]
        assert counted == 36 * CHUNK_BYTES


@pytest.mark.parametrize(("disk", "hit"), [({}, 0), (DISK, 96)])
def test_what_the_pool_has_evicted_comes_from_disk_or_is_recomputed(start, disk, hit):
    engine = start(tier={"memory": {"size": "16MiB", "max_blocks": 12, "policy": "lru"}} | disk)
    for seed in range(1, 5):
        engine.hit(prompt(seed, 100))
        engine.flush()
    assert [engine.hit(prompt(4, 100)), engine.hit(TOKENS)] == [96, hit]


def test_a_prompt_that_is_longer_than_the_cpu_tier_hits_what_fits(start):
    shared = {"cluster": {"name": "shared"}}
    start(tier=shared).hit(long := prompt(1, 300))
    assert start(tier=shared, cpu_chunks=8).hit(long) == 128


def test_a_prefix_that_only_vllm_still_has_is_stored_again(start):
    engine = start()
    engine.hit(TOKENS)
    engine.caches[0].reset().wait()
    assert engine.serve(longer := TOKENS + prompt(2, 50)) == 96
    assert engine.hit(longer) == 144


def test_eviction_gets_one_whole_chain_for_each_request(start, monkeypatch):
    saves = []

    def save(cache, keys, buffers, **options):
        if not options["more_follows"]:
            saves.append(keys)
        return real_save(cache, keys, buffers, **options)

    real_save = Cache.save
    monkeypatch.setattr(Cache, "save", save)
    engine = start()
    for tokens in (TOKENS[:50], TOKENS, TOKENS):
        engine.serve(tokens)
    chain = saves[-1]
    assert saves == [chain[:3], chain[:6], chain[:6]]


@pytest.mark.parametrize(("mode", "hits"), [("read", [96, 0]), ("write", [0, 96])])
def test_an_engine_may_only_load_or_only_store(start, mode, hits):
    shared = {"cluster": {"name": "shared"}}
    other, engine = start(tier=shared), start(tier=shared | {"access_mode": mode})
    other.hit(TOKENS)
    engine.hit(own := prompt(2, 100))
    assert [engine.hit(TOKENS), other.hit(own)] == hits


@pytest.mark.parametrize("name", ENGINES)
def test_a_crowd_of_requests_with_too_little_room_everywhere(start, name):
    """kvactor's copies run beside the steps, among evictions, preemptions, aborts and resets."""
    small = {"memory": {"size": "16MiB", "max_blocks": 80}}
    engine = start(tier=small, cpu_chunks=36, blocks=40, **ENGINES[name])
    choices = random.Random(name)
    for _ in range(80):
        tokens = prompt(choices.randrange(10), 220)[: choices.choice([70, 140, 220])]
        request = engine.add(tokens, answer_length=choices.randint(1, 40))
        for _ in range(choices.randrange(12)):
            engine.step(waits=False)
        if choices.random() < 0.1:
            engine.abort(request)
        if choices.random() < 0.05:
            engine.drain()
            engine.empty()
    engine.drain()
    assert engine.counts["kvactor_tier_loaded_chunks", "memory"] > 0
