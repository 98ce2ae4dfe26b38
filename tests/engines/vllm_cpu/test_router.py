"""Dynamo's indexer listens to two `vllm serve` replicas, whose blocks a keeper holds."""

import json
import random

import pytest
from fleet import running_fleet
from indexer import Indexer

BLOCK = 128


def prompt(seed, length=3 * BLOCK + 20):
    return random.Random(seed).choices(range(10, 1000), k=length)


def start_replica(fleet, number):
    events = {"enable_kv_cache_events": True, "publisher": "zmq"}
    events["endpoint"] = f"ipc://{fleet.folder}/events-{number}"
    return fleet.start_replica("--kv-events-config", json.dumps(events))


@pytest.fixture(scope="module")
def fleet():
    with running_fleet(
        None, [], memory={"max_blocks": 8, "policy": "lru"}, has_disk=False
    ) as fleet:
        fleet.indexer = Indexer(BLOCK, [f"ipc://{fleet.folder}/events-{n}" for n in (1, 2)])
        try:
            fleet.first, fleet.second = (start_replica(fleet, number) for number in (1, 2))
            for replica in (fleet.first, fleet.second):
                assert replica.has_started(), replica.output
            yield fleet
        finally:
            fleet.indexer.stop()


def only_in_kvactor(fleet, replica, tokens, credits):
    replica.complete(tokens, max_tokens=2)
    replica.reset()
    # vLLM publishes its reset with its next step.
    replica.complete([10], max_tokens=1)
    assert fleet.indexer.comes_to(tokens, credits) == credits


IN_MEMORY = (0, 3 * BLOCK, 3 * BLOCK)


def test_a_replica_is_credited_with_its_prefix_until_another_one_evicts_it(fleet):
    tokens = prompt(1)
    only_in_kvactor(fleet, fleet.first, tokens, {1: IN_MEMORY})
    only_in_kvactor(fleet, fleet.second, prompt(2), {2: IN_MEMORY})
    assert fleet.indexer.credits(tokens) == {1: IN_MEMORY}
    # The first replica is idle meanwhile.
    fleet.second.complete(prompt(3, 7 * BLOCK + 5), max_tokens=2)
    fleet.second.complete(prompt(4), max_tokens=2)
    assert fleet.indexer.comes_to(tokens, {}) == {}


def test_a_replica_that_has_loaded_a_prefix_is_credited_too(fleet):
    tokens = prompt(5)
    only_in_kvactor(fleet, fleet.second, tokens, {2: IN_MEMORY})
    only_in_kvactor(fleet, fleet.first, tokens, {1: IN_MEMORY, 2: IN_MEMORY})


def test_credit_ends_with_the_keeper(fleet):
    only_in_kvactor(fleet, fleet.first, tokens := prompt(6), {1: IN_MEMORY})
    fleet.processes[0].kill()
    assert fleet.indexer.comes_to(tokens, {}) == {}
    fleet.start_keeper(has_disk=False)


def test_a_replica_that_was_killed_takes_its_credit_back_when_it_starts_again(fleet):
    only_in_kvactor(fleet, fleet.first, tokens := prompt(7), {1: IN_MEMORY})
    fleet.first.kill()
    fleet.first = start_replica(fleet, 1)
    assert fleet.first.has_started(), fleet.first.output
    assert fleet.indexer.comes_to(tokens, {}) == {}
    only_in_kvactor(fleet, fleet.first, tokens, {1: IN_MEMORY})
