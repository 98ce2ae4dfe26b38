"""A prefill server at TP 2 and a decode server at TP 1, driven as vLLM's proxies drive them."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import running_fleet

BLOCK = 128
FOR_PREFILL = {"do_remote_decode": True, "do_remote_prefill": False, "remote_engine_id": None}
LOADED_TOKENS = "vllm:external_prefix_cache_hits_total"


def prompt(seed, length):
    return random.Random(seed).choices(range(10, 1000), k=length)


@pytest.fixture(scope="module")
def fleet():
    flags = ["--max-num-seqs", "8", "--no-enable-prefix-caching"]
    with running_fleet(None, flags, has_disk=False) as fleet:
        # Each engine has a pool of its own, so a producer that is killed takes blocks with it.
        own = {"memory": {"size": "1GiB"}, "share_between_tp_sizes": True}
        fleet.prefill = fleet.start_replica("--tensor-parallel-size", "2", **own)
        fleet.decode = fleet.start_replica(**own)
        for replica in (fleet.prefill, fleet.decode):
            assert replica.has_started(), replica.output
        yield fleet


def answer(replica, tokens, length=6, **options):
    """Gives the answer's tokens, and how many of the prompt's were cached."""
    reply = replica.complete(tokens, max_tokens=length, **options)
    details = reply["usage"].get("prompt_tokens_details") or {}
    return reply["choices"][0]["token_ids"], details.get("cached_tokens", 0)


def uncached(replica, tokens, length=6):
    found, cached = answer(replica, tokens, length, cache_salt=uuid.uuid4().hex)
    assert cached == 0
    return found


def prefill(fleet, tokens):
    reply = fleet.prefill.complete(tokens, max_tokens=1, kv_transfer_params=FOR_PREFILL)
    return reply["kv_transfer_params"]


def test_hand_offs_of_mixed_lengths_all_hit_in_full(fleet):
    chance = random.Random(1)
    lengths = [2, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 1]
    lengths += [chance.randint(3, 700) for _ in range(195)]
    prompts = [prompt(seed, length) for seed, length in enumerate(lengths)]

    def hand_off(tokens):
        return answer(fleet.decode, tokens, kv_transfer_params=prefill(fleet, tokens))[0]

    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(hand_off, prompts))
        expected = list(clients.map(lambda tokens: uncached(fleet.decode, tokens), prompts))
    assert answers == expected
    assert len({tuple(tokens) for tokens in expected}) > 190
    assert fleet.decode.counter(LOADED_TOKENS) == sum(lengths) - len(lengths)
    assert fleet.decode.counter("vllm:kvactor_load_failures_total") == 0


@pytest.mark.parametrize("order", [("prefill", "decode"), ("decode", "prefill")], ids=str)
def test_each_turn_hits_the_earlier_prompts_and_answers_at_the_other_tp_size(fleet, order):
    chat = []
    for turn in range(3):
        replica = getattr(fleet, order[turn % 2])
        # An answer's last token has not been through the model.
        earlier = max(len(chat) - 1, 0) // BLOCK * BLOCK
        chat += prompt(f"{order} {turn}", 150)
        tokens, cached = answer(replica, chat, 160)
        assert cached == earlier
        assert tokens[:20] == uncached(replica, chat, 20)
        chat += tokens


def test_a_killed_producer_costs_a_recompute(fleet):
    tokens = prompt("killed", 300)
    parameters = prefill(fleet, tokens)
    fleet.prefill.kill()
    before = fleet.decode.counter(LOADED_TOKENS)
    found, _ = answer(fleet.decode, tokens, kv_transfer_params=parameters)
    assert found == uncached(fleet.decode, tokens)
    assert fleet.decode.counter(LOADED_TOKENS) == before
    assert "hand_off_timeout" in fleet.decode.output
