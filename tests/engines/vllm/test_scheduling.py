"""The connector under vLLM's scheduler. The forward pass checks bytes, and `drain` blocks."""

import random

import pytest
from vllm.v1.request import RequestStatus
from vllm_rig import BLOCK, prompt

SHAPES = {
    "tp1": {},
    "tp2": {"tp": 2},
    "tp2 pp2": {"tp": 2, "pp": 2},
    "overlapping steps": {"tp": 2, "overlap": True},
    "mla": {"tp": 2, "kinds": ("mla",) * 4},
    "window": {"kinds": ("window",) * 4},
    "hybrid": {"tp": 2, "kinds": ("window", "full") * 2},
    "hybrid, a group to a stage": {"pp": 2, "kinds": ("full", "full", "chunked", "chunked")},
    "mamba": {"tp": 2, "kinds": ("mamba", "full") * 2},
    "a ring that is not kept": {"kinds": ("ring", "full") * 2},
    "a drafter's window": {"kinds": ("draft", "full") * 2},
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES.keys())
both_sizes = pytest.mark.parametrize("tp", [1, 2])


def waits_for_load(request):
    return lambda: request.status == RequestStatus.WAITING_FOR_REMOTE_KVS


def lose(engine, request, block):
    key = (
        int.from_bytes(request.block_hashes[block][:16]) ^ engine.planner.model.salt(request).value
    )
    for cache in engine.workers[-1].caches:
        cache.remove([key], parts=[cache.spec.parts[-1].name]).wait()


@every_shape
def test_a_prompt_is_computed_once(start, shape):
    engine = start(**shape)
    tokens = prompt(1, 200)
    assert engine.hit(tokens) == 0
    assert engine.hit(tokens) == 192
    assert engine.hit(tokens + prompt(2, 50)) == 192
    assert engine.hit(prompt(3, 200)) == 0


@pytest.mark.parametrize("kinds", [("full",), ("window",)])
def test_any_shared_prefix_hits_and_a_token_is_left_to_compute(start, kinds):
    engine = start(kinds=kinds)
    tokens = prompt(1, 15 * BLOCK)
    engine.hit(tokens)
    assert engine.hit(tokens) == 14 * BLOCK
    assert engine.hit(tokens[:70] + prompt(2, 70)) == 4 * BLOCK
    assert engine.hit(tokens[:BLOCK]) == 0


def test_a_window_loads_only_its_last_blocks_and_ends_where_they_are_whole(start):
    engine = start(kinds=("window",))
    tokens = prompt(1, 200)
    engine.hit(tokens)
    assert engine.hit(tokens) == 192
    assert engine.counts["load_blocks"] == 3
    probe = engine.add(tokens)
    engine.abort(probe)
    engine.drain()
    lose(engine, probe, 10)
    assert engine.hit(tokens) == 160


def test_only_what_vllm_lacks_is_loaded(start):
    engine = start(local_hits=True)
    tokens = prompt(1, 200)
    engine.hit(tokens)
    engine.hit(tokens[:81])
    before = engine.counts["load_blocks"]
    request = engine.add(tokens, 1)
    engine.drain()
    assert engine.computed[request.request_id] == 8
    assert engine.counts["load_blocks"] - before == 12 - 5


def test_mla_is_stored_once_and_loaded_by_every_rank(start):
    engine = start(tp=2, kinds=("mla",) * 4)
    engine.hit(prompt(1, 200))
    engine.hit(prompt(1, 200))
    assert engine.counts["save_blocks"] == 12
    assert engine.counts["memory_blocks"] == engine.counts["peer_blocks"] == 12


@both_sizes
def test_a_failed_load_keeps_the_blocks_before_the_bad_one(start, tp):
    engine = start(tp=tp)
    tokens = prompt(1, 200)
    engine.hit(tokens)
    engine.stall()
    request = engine.add(tokens, 1)
    engine.step_until(waits_for_load(request))
    lose(engine, request, 5)
    engine.drain()
    assert request.status == RequestStatus.FINISHED_LENGTH_CAPPED
    assert engine.computed[request.request_id] == 200 - 5 * BLOCK
    assert engine.counts["load_failures"] == 1
    assert engine.hit(tokens) == 192


@every_shape
def test_a_load_that_always_fails_costs_one_recompute(start, shape):
    engine = start(**shape, config={"timeouts": {"load": "1ns"}})
    tokens = prompt(1, 200)
    engine.hit(tokens)
    assert engine.hit(tokens) == 0
    assert engine.counts["load_failures"] > 0


@every_shape
def test_a_request_that_is_aborted_in_its_load_keeps_its_blocks_until_the_end(start, shape):
    engine = start(**shape)
    tokens = prompt(1, 200)
    engine.hit(tokens)
    assert engine.scheduler.reset_prefix_cache()
    engine.workers[-1].is_stalled = True
    aborted = engine.add(tokens)
    engine.step_until(waits_for_load(aborted))
    engine.abort(aborted)
    other = engine.add(prompt(2, 100), 30)
    engine.step_until(lambda: other.num_output_tokens > 3)
    assert aborted.request_id in engine.scheduler.requests
    engine.drain()
    assert other.num_output_tokens == 30


@both_sizes
def test_blocks_are_not_reused_while_a_slow_save_reads_them(start, tp):
    engine = start(tp=tp, blocks=30)
    engine.workers[-1].is_stalled = True
    tokens = prompt(1, 200)
    first = engine.add(tokens, 50)
    engine.step_until(lambda: first.num_output_tokens > 0)
    engine.abort(first)
    second = engine.add(prompt(2, 200))
    engine.step_until(second.is_finished)
    assert engine.scheduler.has_requests()
    engine.drain()
    assert engine.hit(tokens) == 192


@both_sizes
def test_a_preempted_request_loads_its_prompt_and_its_answer_again(start, tp):
    engine = start(tp=tp, blocks=32)
    requests = [engine.add(prompt(seed, 161), 100) for seed in (1, 2)]
    engine.drain()
    assert [request.num_output_tokens for request in requests] == [100, 100]
    assert requests[1].num_preemptions > 0
    assert engine.counts["load_blocks"] >= 12 * tp
    assert engine.computed[requests[1].request_id] < 161 + 100 + 3 * BLOCK


@every_shape
@pytest.mark.parametrize("local_hits", [False, True])
def test_a_storm_of_preemptions_aborts_losses_and_stalls(start, shape, local_hits):
    blocks = 24 * len(set(shape.get("kinds", "-")))
    engine = start(**shape, blocks=blocks, local_hits=local_hits)
    chance = random.Random(7)
    requests = []
    for _ in range(600):
        live = [request for request in requests if not request.is_finished()]
        if len(live) < 6:
            head = prompt(chance.randrange(4), 160)[: chance.choice((70, 145, 160))]
            tail = prompt(chance.randrange(100, 103), chance.choice((0, 20, 45)))
            if chance.random() < 0.3 and requests and (done := requests[-1]).num_tokens < 230:
                head = engine.stories[done.request_id].tokens[: done.num_tokens]
            requests.append(engine.add(head + tail, chance.randint(1, 40)))
        elif chance.random() < 0.05:
            engine.abort(chance.choice(live))
        for request in live:
            if waits_for_load(request)() and chance.random() < 0.1:
                lose(engine, request, request.num_computed_tokens // BLOCK - 1)
        for worker in engine.workers:
            worker.is_stalled = chance.random() < 0.4
        engine.step()
    engine.drain()
    ends = {request.status for request in requests}
    assert ends == {RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_ABORTED}
    assert engine.counts["load_blocks"] > 0
    assert engine.counts["save_blocks"] > 0


def test_new_weights_miss_even_with_work_in_flight(start):
    engine = start(tp=2)
    prompts = [prompt(seed, 200) for seed in range(3)]
    engine.hit(prompts[0])
    engine.stall()
    being_saved = engine.add(prompts[1])
    engine.step_until(being_saved.is_finished)
    half_computed = engine.add(prompts[2])
    engine.step_until(lambda: half_computed.num_computed_tokens > 0)

    engine.core.collective_rpc("update_weights")
    engine.weights += 1
    engine.drain()
    assert [engine.hit(tokens, by_eviction=True) for tokens in prompts] == [0, 0, 0]
    assert [engine.hit(tokens, by_eviction=True) for tokens in prompts] == [192, 192, 192]


def test_a_failed_load_is_recomputed_under_a_multi_connector(start):
    engine = start(is_nested=True, config={"timeouts": {"load": "1ns"}})
    tokens = prompt(1, 200)
    engine.hit(tokens)
    assert engine.hit(tokens) == 0
    assert engine.counts["load_failures"] == 1


@both_sizes
def test_a_sleep_takes_back_the_blocks_of_saves_without_a_step(start, tp):
    engine = start(tp=tp)
    tokens = prompt(1, 200)
    for worker in engine.workers:
        worker.own.build_connector_worker_meta = lambda: None
    engine.step_until(engine.add(tokens, 1).is_finished)
    assert engine.planner.is_saving()
    assert engine.core.reset_prefix_cache(reset_running_requests=True, reset_connector=True)
    for worker in engine.workers:
        del worker.own.build_connector_worker_meta
    assert engine.hit(tokens) == 192


@pytest.mark.parametrize("kinds", [("full",), ("window", "full")])
def test_a_worker_without_a_runtime_costs_a_recompute(start, kinds):
    engine = start(tp=2, kinds=kinds)
    tokens = prompt(1, 200)
    engine.hit(tokens)
    engine.workers[-1].own._copier._node.cache = lambda _: None
    assert engine.hit(tokens) == 0
    assert engine.counts["load_failures"] > 0


def test_roles_and_requests_that_want_no_hit(start):
    config = {"cluster": {"name": "shared"}}
    producer, consumer = (
        start(config=config, role=role) for role in ("kv_producer", "kv_consumer")
    )
    tokens = prompt(1, 200)
    assert [consumer.hit(tokens), consumer.hit(tokens)] == [0, 0]
    assert [producer.hit(tokens), producer.hit(tokens)] == [0, 0]
    assert consumer.hit(tokens) == 192
    assert consumer.hit(tokens, sampling={"prompt_logprobs": 1}) == 0
