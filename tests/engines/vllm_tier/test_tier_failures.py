"""Whatever goes wrong in kvactor costs a recompute, and every request is served."""

import socket
from pathlib import Path

import pytest
from tier_rig import CHUNK_BYTES, prompt

from kvactor import Cache, Runtime

TOKENS = prompt(1, 100)
DISK = {"disk": {"path": "kv", "size": "64MiB"}}
FAILED_LOADS = "kv_offload_tiering_promotion_job_failures", "1:KvactorTier"
FAILED_SAVES = "kv_offload_tiering_cascade_job_failures", "1:KvactorTier"


class Late:
    """An operation that begins only when somebody waits for it: as late as a test likes."""

    def __init__(self, begin):
        self.begin, self.operation = begin, None

    def ready(self):
        return self.operation is not None and self.operation.ready()

    def wait(self, **options):
        self.operation = self.operation or self.begin()
        return self.operation.wait(**options)

    def status(self):
        return self.operation.status()


@pytest.fixture
def delay(monkeypatch):
    """Makes one call of every cache late, and gives the list to which its operations are added."""

    def delay(name):
        def call(*arguments, **options):
            operations.append(Late(lambda: real(*arguments, **options)))
            return operations[-1]

        operations, real = [], getattr(Cache, name)
        monkeypatch.setattr(Cache, name, call)
        return operations

    return delay


def test_a_chunk_that_is_evicted_between_lookup_and_load_is_recomputed(start, monkeypatch):
    def load(cache, keys, buffers, **options):
        cache.remove([keys[3]]).wait()
        return real_load(cache, keys, buffers, **options)

    engine, real_load = start(), Cache.load
    engine.hit(TOKENS)
    with monkeypatch.context() as patch:
        patch.setattr(Cache, "load", load)
        assert engine.hit(TOKENS) == 48
    assert engine.counts[FAILED_LOADS] == 1
    assert engine.hit(TOKENS) == 96


@pytest.mark.parametrize("kinds", [("full",) * 4, ("full", "window") * 2, ("full", "mamba") * 2])
def test_a_load_that_always_fails_is_not_tried_for_ever(start, monkeypatch, warnings, kinds):
    def load(cache, keys, buffers, **options):
        return real_load(cache, [key ^ 1 for key in keys], buffers, **options)

    engine, real_load = start(kinds=kinds), Cache.load
    engine.hit(TOKENS)
    monkeypatch.setattr(Cache, "load", load)
    assert engine.hit(TOKENS) == 0
    assert "a load failed" in warnings[0]


@pytest.mark.parametrize(("call", "failures"), [("load", FAILED_LOADS), ("save", FAILED_SAVES)])
def test_a_copy_that_misses_its_deadline_costs_a_recompute(start, call, failures):
    # With one rank, the load would be small enough to end inside its call.
    engine = start(tier={"timeouts": {call: "1ns"}}, tp=4, cpu_chunks=256)
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 0]
    assert engine.counts[failures] > 0


@pytest.mark.parametrize("call", ["match", "load"])
def test_other_requests_are_served_while_one_waits_for_kvactor(start, delay, monkeypatch, call):
    engine = start()
    engine.hit(TOKENS)
    engine.empty()
    late = delay(call)
    waiting = engine.add(TOKENS)
    engine.step_until(lambda: late, waits=False)
    engine.step_until(engine.add(prompt(2, 10), answer_length=20).is_finished, waits=False)
    assert (len(late), engine.computed[waiting.request_id]) == (1, 0)
    engine.drain()
    assert engine.computed[waiting.request_id] == 4


def test_the_rows_of_a_late_save_are_not_reused(start, delay):
    engine = start(cpu_chunks=12)
    late = delay("save")
    for seed in range(1, 5):
        engine.step_until(engine.add(prompt(seed, 100), answer_length=4).is_finished, waits=False)
    assert late
    engine.drain()
    assert engine.hit(TOKENS) == 96


def test_a_late_load_of_an_aborted_request_overwrites_nothing(start, delay):
    engine = start(cpu_chunks=12, local_hits=False)
    engine.hit(TOKENS)
    engine.empty()
    late = delay("load")
    aborted = engine.add(TOKENS)
    engine.step_until(lambda: late, waits=False)
    engine.abort(aborted)
    engine.step_until(engine.add(other := prompt(2, 100), answer_length=4).is_finished, waits=False)
    engine.drain()
    assert [engine.serve(other), engine.serve(TOKENS)] == [96, 96]


@pytest.mark.parametrize("call", ["load", "save"])
def test_a_reset_waits_for_the_copies_in_flight(start, delay, call):
    engine = start()
    if call == "load":
        engine.hit(TOKENS)
        engine.empty()
    late = delay(call)
    request = engine.add(TOKENS)
    engine.step_until(lambda: late, waits=False)
    engine.step_until(lambda: call == "load" or request.is_finished(), waits=False)
    engine.empty()
    assert all(operation.ready() for operation in late)
    engine.drain()
    assert engine.hit(TOKENS) == 96


def test_a_shutdown_waits_for_the_copies_in_flight_and_lets_go_of_vllms_memory(start, delay):
    engine = start(tier=DISK)
    late = delay("save")
    engine.add(TOKENS)
    engine.step_until(lambda: late, waits=False)
    late.clear()
    mapping = engine.manager.primary_tier._mmap_region.mmap_obj
    engine.stop()
    assert [result.success for result in engine.tier.get_finished_jobs()] == [True]
    assert mapping.closed


def test_a_damaged_chunk_on_disk_is_recomputed(start):
    engine = start(tier=DISK)
    engine.hit(TOKENS)
    engine.flush()
    engine.stop()
    (file,) = Path("kv/dp0").glob("*.data")
    data = bytearray(file.read_bytes())
    data[2 * CHUNK_BYTES + 1000] ^= 1
    file.write_bytes(data)
    restarted = start(tier=DISK)
    assert restarted.hit(TOKENS) < 96
    assert restarted.node.runtime.statistics().disk.checksum_failures == 1
    assert restarted.hit(TOKENS) == 96


def test_an_engine_whose_disk_is_taken_serves_from_its_pool(start, warnings):
    with Runtime(memory={"size": "16MiB"}, disk={"path": "kv/dp0"}, standalone=True):
        engine = start(tier=DISK)
        assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]
    assert "without its disk" in warnings[0]
    assert engine.node.is_fully_started.wait(120)
    assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 96]


def test_an_engine_without_its_leader_and_without_a_pool_serves(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cluster = {"leader": f"127.0.0.1:{unused.getsockname()[1]}"}
        short = dict.fromkeys(("join", "match", "save"), "50ms")
        engine = start(tier={"memory": {"size": 0}, "cluster": cluster, "timeouts": short})
        assert [engine.hit(TOKENS), engine.hit(TOKENS)] == [0, 0]
