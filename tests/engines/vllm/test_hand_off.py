"""From a prefill engine to a decode engine, as vLLM's proxies drive them."""

import json
import random

import pytest
from vllm.v1.request import RequestStatus
from vllm_rig import BLOCK, prompt

SHARED = {"cluster": {"name": "shared"}, "hand_off_timeout": "60s"}
PREFILL = {"do_remote_decode": True, "do_remote_prefill": False, "remote_engine_id": None}


def prefill(engine, tokens, **extras):
    """Gives the parameters of the answer, which comes before the last save has ended."""
    request = engine.add(tokens, 1, transfer=dict(PREFILL), **extras)
    engine.step_until(request.is_finished)
    return json.loads(json.dumps(engine.answers[request.request_id]))


def decode(engine, tokens, parameters, **extras):
    """Gives the number of the prompt's tokens that the decoder has computed."""
    request = engine.add(tokens, 3, transfer=parameters, **extras)
    engine.drain()
    assert request.num_output_tokens == 3
    return engine.computed[request.request_id] - 2


@pytest.fixture
def pair(start):
    def pair(config=SHARED, **shape):
        return (start(config=config, role=role, **shape) for role in ("kv_producer", "kv_consumer"))

    return pair


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"tp": 2, "pp": 2, "overlap": True},
        {"tp": 2, "kinds": ("mla",) * 2},
        {"kinds": ("window", "full", "chunked")},
        {"local_hits": True},
    ],
    ids=str,
)
def test_the_decoder_computes_one_token_of_a_prompt_of_any_length(pair, shape):
    producer, consumer = pair(**shape)
    for length in [1, 2, 15, 16, 17, 18, 95, 96, 97, *range(190, 210)]:
        # Prompts share a start, and two of one length differ only in their last tokens.
        for seed in (1, 2):
            tokens = (prompt(0, 100) + prompt(length, 200))[: max(length - 2, 0)]
            tokens = (tokens + prompt(seed, 2))[:length]
            parameters = prefill(producer, tokens)
            producer.await_work()
            assert decode(consumer, tokens, parameters) == 1
    producer.drain()


@pytest.mark.parametrize("kind", ["mamba", "ring"])
def test_a_model_with_a_state_hands_off_its_whole_blocks(pair, kind):
    producer, consumer = pair(kinds=(kind, "full"))
    for length in (10, 192, 193, 200):
        tokens = prompt(length, length)
        parameters = prefill(producer, tokens)
        assert parameters["kvactor_hand_off"]["tokens"] == (length - 1) // BLOCK * BLOCK
        producer.await_work()
        assert decode(consumer, tokens, parameters) == (length - 1) % BLOCK + 1


def test_the_decoder_waits_for_a_slow_save_and_serves_others_meanwhile(pair):
    producer, consumer = pair()
    producer.stall()
    tokens = prompt(1, 200)
    waiting = consumer.add(tokens, 1, transfer=prefill(producer, tokens))
    consumer.step_until(consumer.add(prompt(2, 50), 20).is_finished)
    assert waiting.status == RequestStatus.WAITING
    producer.drain()
    consumer.drain()
    assert consumer.computed[waiting.request_id] == 1


def test_a_producer_that_has_died_costs_a_recompute(pair, caplog_vllm):
    producer, consumer = pair(config=SHARED | {"hand_off_timeout": "1ms"})
    tokens = prompt(1, 200)
    parameters = prefill(producer, tokens)
    producer.stop()
    assert decode(consumer, tokens, parameters) == 200
    assert "hand_off_timeout" in caplog_vllm.text


def test_a_decoder_of_another_cluster_does_not_wait_and_says_why(start, caplog_vllm):
    producer, consumer = start(), start(config={"hand_off_timeout": "1h"})
    tokens = prompt(1, 200)
    assert decode(consumer, tokens, prefill(producer, tokens)) == 200
    assert "another cluster name" in caplog_vllm.text


def test_parameters_give_no_blocks_of_another_prompt_or_tenant(pair):
    producer, consumer = pair(config=SHARED | {"hand_off_timeout": "1ms"})
    tokens = prompt(1, 10)
    parameters = prefill(producer, tokens, cache_salt="a")
    producer.drain()
    assert decode(consumer, tokens, parameters, cache_salt="b") == 10
    assert decode(consumer, prompt(2, 10), parameters, cache_salt="a") == 10
    assert decode(consumer, tokens, parameters, cache_salt="a") == 1


@pytest.mark.parametrize(
    "damaged", [7, {"kvactor_hand_off": []}, {"kvactor_hand_off": {"tokens": "many"}}], ids=str
)
def test_damaged_parameters_are_ignored(start, damaged):
    engine = start()
    transfer = damaged if isinstance(damaged, dict) else {"kvactor_hand_off": damaged}
    assert decode(engine, prompt(1, 40), transfer) == 40


def test_prompts_in_flight_outlast_other_traffic(start):
    producer = start(config=SHARED | {"memory": {"size": "32MiB", "max_blocks": 40}})
    consumer = start(config=SHARED | {"memory": {"size": 0}}, role="kv_consumer")
    tokens = prompt(1, 100)
    parameters = prefill(producer, tokens)
    producer.drain()
    chance = random.Random(1)
    for _ in range(10):
        producer.hit(prompt(chance.random(), 200))
    assert decode(consumer, tokens, parameters) == 1


def test_beside_another_connector_the_hand_off_is_left_to_that_one(start):
    engine = start(is_nested=True)
    assert prefill(engine, prompt(1, 40)) is not None
    engine.connector._connectors.append(engine.connector._connectors[0])
    engine.scheduler.get_kv_connector()
    engine.connector._connectors.pop()
    assert prefill(engine, prompt(2, 40)) is None
