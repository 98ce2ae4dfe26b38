"""What a router believes after the events of an engine."""

import pytest
from vllm.distributed.kv_events import AllBlocksCleared, BlockStored
from vllm.lora.request import LoRARequest
from vllm_rig import BLOCK, prompt

SHARED = {"cluster": {"name": "shared"}}
WITHOUT_POOL = SHARED | {"memory": {"size": 0}}
TOKENS = prompt(1, 200)


def serve(engine, tokens, answer_length=1, **extras):
    request = engine.add(tokens, answer_length, **extras)
    engine.drain()
    return list(request.all_token_ids)


@pytest.mark.parametrize("shape", [{}, {"tp": 2, "pp": 2}, {"kinds": ("window", "full")}], ids=str)
@pytest.mark.parametrize(
    "extras", [{}, {"cache_salt": "a"}, {"lora_request": LoRARequest("a", 1, "/a")}], ids=list
)
def test_blocks_are_described_as_vllm_describes_its_own(start, shape, extras):
    engine = start(events=True, local_hits=True, **shape)
    serve(engine, TOKENS, 40, **extras)
    blocks = engine.announced().blocks()
    ours, vllms = (
        {name[1:]: block for name, block in blocks.items() if name[0] == medium}
        for medium in ("CPU", "GPU")
    )
    full = engine.planner._groups[-1].number
    both = [name for name in vllms if name[0] == full or len(engine.planner._groups) == 1]
    assert len(both) >= 3
    for name in both:
        assert ours[name][1:] == vllms[name][1:]
    assert len([name for name in ours if name[0] == full]) == 239 // BLOCK or "kinds" in shape


def test_each_replica_announces_what_it_has_saved_or_loaded_until_the_keeper_evicts_it(start):
    keeper = start(config=SHARED | {"memory": {"size": "32MiB", "max_blocks": 20, "policy": "lru"}})
    first, second = (start(config=WITHOUT_POOL, events=True) for _ in range(2))
    serve(first, TOKENS)
    assert [each.announced().tokens(TOKENS) for each in (first, second)] == [192, 0]
    serve(second, TOKENS)
    assert [each.announced().tokens(TOKENS) for each in (first, second)] == [192, 192]
    # Neither replica takes a step from here on.
    serve(keeper, prompt(2, 200))
    assert [each.announced().tokens(TOKENS) for each in (first, second)] == [8 * BLOCK] * 2
    serve(keeper, prompt(3, 300))
    assert [each.announced().count("CPU") for each in (first, second)] == [0, 0]
    serve(first, TOKENS)
    assert first.announced().tokens(TOKENS) == 192


def test_blocks_move_between_memory_and_disk(start, tmp_path):
    memory = {"size": "32MiB", "max_blocks": 20, "policy": "lru"}
    disk = {"path": str(tmp_path / "kv"), "size": "64MiB"}
    engine = start(config={"memory": memory, "disk": disk}, events=True)
    for tokens in (TOKENS, prompt(2, 300), prompt(3, 300)):
        serve(engine, tokens)
        engine.flush()
        router = engine.announced()
    assert (router.tokens(TOKENS), router.tokens(TOKENS, "STORAGE")) == (0, 192)
    serve(engine, TOKENS)
    router = engine.announced()
    assert (router.tokens(TOKENS), router.tokens(TOKENS, "STORAGE")) == (192, 0)


def test_blocks_are_withdrawn_when_their_holder_stops(start):
    engine = start(config=WITHOUT_POOL, events=True)
    keeper = start(config=SHARED)
    serve(keeper, TOKENS)
    serve(engine, TOKENS)
    assert engine.announced().tokens(TOKENS) == 192
    keeper.stop()
    engine.step_until(lambda: engine.announced().count("CPU") == 0)


def test_the_table_is_bounded_and_what_leaves_it_is_withdrawn(start):
    engine = start(config={"announced_tokens": 400}, events=True)
    prompts = [prompt(seed, 90) for seed in range(10)]
    for tokens in prompts:
        serve(engine, tokens)
        router = engine.announced()
    assert [router.tokens(tokens) for tokens in prompts] == [0] * 5 + [80] * 5


def test_blocks_are_announced_again_after_vllm_has_cleared_its_own(start):
    engine = start(events=True, local_hits=True)
    serve(engine, TOKENS)
    assert engine.announced().count("GPU") == 12
    assert engine.core.reset_prefix_cache()
    serve(engine, prompt(2, 5))
    router = engine.announced()
    assert (router.count("GPU"), router.tokens(TOKENS)) == (0, 192)
    known = {None}
    for event in router.events():
        if isinstance(event, AllBlocksCleared):
            known = {None}
        elif isinstance(event, BlockStored):
            assert event.parent_block_hash in known
            known.update(event.block_hashes)


def test_blocks_of_old_weights_are_withdrawn(start):
    engine = start(events=True)
    serve(engine, TOKENS)
    assert engine.announced().tokens(TOKENS) == 192
    engine.core.collective_rpc("update_weights")
    assert engine.announced().count("CPU") == 0


def test_a_restart_and_a_stop_clear_what_the_last_run_had_announced(start):
    killed = start(events=True)
    serve(killed, TOKENS)
    before = killed.announced().batches
    engine = start(events=True)
    engine.router.batches[:0] = before
    serve(engine, tokens := prompt(2, 50))
    router = engine.announced()
    assert (router.tokens(TOKENS), router.tokens(tokens)) == (0, 48)
    engine.scheduler.shutdown()
    assert not router.blocks()


def test_a_router_that_connects_late_gets_the_start_again(start):
    killed = start(events=True)
    serve(killed, TOKENS)
    engine = start(events=True, local_hits=True)
    serve(engine, tokens := prompt(2, 50))
    expected = engine.announced().blocks()
    stream = engine.planner.announcer._stream
    engine.router.batches[:] = killed.announced().batches
    stream._start_ends_s = 0
    assert engine.announced().blocks() == expected
    assert engine.router.tokens(tokens, "GPU") == engine.router.tokens(tokens) == 48


def test_a_withdrawal_that_was_lost_is_repeated_for_the_blocks_that_are_still_gone(start):
    engine = start(events=True)
    serve(engine, TOKENS)
    router = engine.announced()
    stretches = sorted(engine.planner.announcer._table, key=lambda stretch: stretch.first)
    with engine.planner.announcer._round_lock:
        received = len(router.batches)
        engine.workers[0].caches[0].remove(
            [key for each in stretches for key in each.keys][7:]
        ).wait()
    del engine.announced().batches[received:]
    assert router.tokens(TOKENS) == 192
    for stretch in stretches:
        stretch.withdrawals = [(0, *rest) for _, *rest in stretch.withdrawals]
    assert engine.announced().tokens(TOKENS) == 7 * BLOCK


def test_a_lost_withdrawal_of_blocks_that_have_left_the_table_is_repeated(start):
    engine = start(config={"announced_tokens": 200}, events=True)
    serve(engine, TOKENS)
    received = len(engine.announced().batches)
    serve(engine, other := prompt(2, 200))
    del engine.announced().batches[received:]
    assert engine.router.tokens(TOKENS) == 192
    for stretch in engine.planner.announcer._table._dropped:
        stretch.withdrawals = [(0, *rest) for _, *rest in stretch.withdrawals]
    assert (engine.announced().tokens(TOKENS), engine.router.tokens(other)) == (0, 0)


def test_blocks_of_new_weights_stay_when_the_old_ones_are_withdrawn(start):
    engine = start(events=True)
    serve(engine, TOKENS)
    engine.announced()
    with engine.planner.announcer._round_lock:
        engine.core.collective_rpc("update_weights")
        engine.weights += 1
        serve(engine, TOKENS)
        engine.planner.announcer._next_sweep_s = float("inf")
        engine.planner.announcer._round()
    assert engine.announced().tokens(TOKENS) == 192


def test_an_engine_that_never_loads_announces_nothing(start):
    assert start(events=True, role="kv_producer").planner.announcer is None


def test_without_vllms_events_there_is_no_table(start):
    assert start().planner.announcer is None
