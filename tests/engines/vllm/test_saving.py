"""Which blocks are saved, and when: chunks, answers, windows and recurrent states."""

import dataclasses
import itertools

import pytest
from vllm_rig import BLOCK, prompt

MODELS = {
    "full": {},
    "overlapping steps": {"tp": 2, "overlap": True},
    "window": {"kinds": ("window",) * 2},
    "hybrid": {"kinds": ("window", "full") * 2},
    "chunked": {"kinds": ("chunked", "full") * 2},
    "mamba": {"kinds": ("mamba", "full") * 2},
    "mamba with overlapping steps": {"kinds": ("mamba", "full") * 2, "overlap": True},
}


def whole(tokens):
    return tokens // BLOCK * BLOCK


def turn(engine, tokens, answer_length):
    """Gives the tokens that the turn was spared, and the chat with its answer."""
    assert engine.core.reset_prefix_cache()
    request = engine.add(tokens, answer_length)
    engine.drain()
    return request.num_tokens - 1 - engine.computed[request.request_id], list(request.all_token_ids)


@pytest.mark.parametrize("shape", MODELS.values(), ids=MODELS.keys())
def test_each_turn_of_a_chat_hits_the_earlier_prompts_and_answers(start, shape):
    engine = start(**shape)
    # The answers end at every place in a block.
    for seed in range(BLOCK):
        _, first = turn(engine, prompt(seed, 50), 60 + seed)
        spared, second = turn(engine, first + prompt(99, 20), 70)
        # An answer's last token has not been through the model.
        assert spared == whole(len(first) - 1)
        assert turn(engine, second + prompt(98, 20), 5)[0] == whole(len(second) - 1)


def test_the_next_turn_waits_for_the_end_of_the_answer(start):
    engine = start()
    # With many requests, generated blocks are saved in large batches.
    for seed in range(7):
        engine.add(prompt(seed, 2), 90)
    first = engine.add(prompt(9, 20), 31)
    engine.step_until(first.is_finished)
    second = engine.add(list(first.all_token_ids) + prompt(8, 5), 1)
    engine.drain()
    assert engine.computed[second.request_id] == second.num_prompt_tokens - 48


def test_a_reset_right_after_an_answer_still_saves_it(start):
    engine = start()
    request = engine.add(prompt(1, 20), 29)
    engine.step_until(request.is_finished)
    assert engine.hit([*request.all_token_ids, 5]) == 48


def test_a_prompt_is_saved_chunk_by_chunk(start):
    engine, other = (start(config={"cluster": {"name": "shared"}}) for _ in range(2))
    tokens = prompt(1, 300)
    request = engine.add(tokens)
    engine.step()
    engine.await_work()
    assert request.num_computed_tokens == 96
    assert other.hit(tokens) == 96


def test_an_aborted_request_keeps_what_it_had_computed_and_no_more(start):
    engine = start()
    tokens = prompt(1, 300)
    request = engine.add(tokens)
    engine.step()
    engine.abort(request)
    engine.drain()
    assert engine.hit(tokens) == 96


def test_only_the_last_window_of_a_prompt_is_saved(start):
    engine = start(kinds=("window", "full"))
    tokens = prompt(1, 300)
    engine.hit(tokens)
    # The window of 40 tokens before the last two boundaries, and 18 blocks of full attention.
    assert engine.counts["save_blocks"] == 4 + 18
    assert engine.hit(tokens) == 288
    assert engine.hit(tokens[:280] + prompt(2, 30)) == 272


def test_vllms_retention_interval_keeps_more_windows(start):
    def keep_windows(config):
        config.cache_config.prefix_cache_retention_interval = 96

    engine = start(kinds=("window", "full"), adjust=keep_windows)
    tokens = prompt(1, 300)
    engine.hit(tokens)
    assert engine.hit(tokens[:220] + prompt(2, 30)) == 192


@pytest.mark.parametrize("kind", ["window", "chunked", "mamba"])
def test_a_prefix_that_two_prompts_share_hits_from_the_third_on(start, kind):
    engine = start(kinds=(kind, "full"))
    shared = prompt(1, 115)
    hits = [engine.hit(shared + prompt(seed, 150)) for seed in (2, 3, 4)]
    assert hits[1] < hits[2] == 112


def test_a_window_that_vllm_replays_is_left_to_it(start):
    engine = start(kinds=("replayed", "full"))
    tokens = prompt(1, 200)
    engine.hit(tokens)
    assert engine.hit(tokens) == 192 - 32
    assert engine.counts["load_blocks"] == engine.counts["save_blocks"] == 12


def test_a_state_of_an_answer_is_not_saved_from_a_block_that_vllm_has_reused(start):
    engine = start(kinds=("mamba", "full"))
    request = engine.add(prompt(1, 20), 60)
    engine.step_until(lambda: request.num_tokens == 55)
    mamba = next(group for group in engine.planner._groups if group.kind.name == "RECURRENT")
    # vLLM offers a block that now holds something else.
    pool = engine.scheduler.kv_cache_manager.block_pool
    (reused,) = pool.get_new_blocks(1)
    mamba.manager._pending_boundary_state_offloads.append(
        (request.request_id, mamba.number, reused, 32)
    )
    engine.step()
    pool.free_blocks([reused])
    engine.drain()
    assert engine.hit(list(request.all_token_ids)[:40]) == 16


@pytest.mark.parametrize("has_failed", [False, True])
def test_what_another_connector_loads_is_saved_only_once_vllm_has_checked_it(
    start, monkeypatch, has_failed
):
    shared = {"cluster": {"name": "shared"}}
    engine, tokens = start(is_nested=True, config=shared), prompt(1, 90)
    engine.planner.attach(engine.scheduler, is_only_connector=False)
    request, worker = engine.add(tokens, 3), engine.workers[0]

    def load_and_compute(layers, works):
        for layer, work in itertools.product(layers, works):
            layer.write(work if has_failed else dataclasses.replace(work, start=0))

    def bad_pages():
        table = engine.scheduler.kv_cache_manager.get_block_ids(request.request_id)[0]
        return set(table[:4] if has_failed else ())

    with monkeypatch.context() as patch:
        patch.setattr(engine.connector, "get_num_new_matched_tokens", lambda *_: (64, False))
        for hook in ("get_external_cache_hit_sources", "get_loaded_kv_cache_group_ids_for_prefix"):
            patch.setattr(engine.connector, hook, lambda *_: {}, raising=False)
        patch.setattr(worker.connector, "get_block_ids_with_load_errors", bad_pages)
        patch.setattr("vllm_rig.forward", load_and_compute)
        engine.step()
    engine.abort(request)
    engine.drain()
    assert start(config=shared).hit(tokens) == (0 if has_failed else 80)


def test_a_hit_names_its_tier(start):
    engine = start(events=True)
    engine.hit(tokens := prompt(1, 100))
    engine.announced()
    sources = []
    engine.connector.get_external_cache_hit_sources = (
        lambda *call, original=engine.connector.get_external_cache_hit_sources: (
            sources.append(original(*call)) or sources[-1]
        )
    )
    assert engine.hit(tokens) == 96
    assert sources == [{"host": 96}]
