"""Copies beside what an engine does with CUDA: side streams, graphs, allocators and exit."""

import threading
import time
from pathlib import Path

import pytest
import torch
from torch_rig import LONG_KERNEL_CYCLES, TIMEOUT, Engine, keeper, run_program, start

import kvactor

KEYS = list(range(1, 17))
FIRST, SECOND = range(16), range(16, 32)


@pytest.mark.parametrize("kind", ["stream", "event"])
def test_a_save_waits_for_the_side_stream_that_writes_its_pages(kind):
    engine, stream = Engine(32, 8192), torch.cuda.Stream()
    torch.cuda.synchronize()
    with start() as runtime:
        cache = engine.open(runtime)
        cache.save([99], engine.layout.select([0])).wait()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(LONG_KERNEL_CYCLES)
            engine.bits[-1][:, :16] = 3
        after = stream if kind == "stream" else stream.record_event()
        cache.save(KEYS, engine.layout.select(FIRST), after=after).wait()
        cache.load(KEYS, engine.layout.select(SECOND), after=after).wait()
    assert (engine.read(SECOND)[-1] == 3).all()


@pytest.mark.parametrize("is_paged", [False, True])
def test_copies_wait_for_the_current_stream_by_default(is_paged):
    blocks = torch.zeros(len(KEYS), 8192, dtype=torch.uint8, device="cuda")
    buffers = kvactor.PagedLayout(blocks).select(FIRST) if is_paged else blocks
    torch.cuda.synchronize()
    with start() as runtime, torch.cuda.stream(torch.cuda.Stream()):
        part = kvactor.Part("kv", 8192)
        cache = runtime.open(model="m", dtype="u8", block_tokens=16, parts=[part])
        # The first copy sets the GPU up, which would outlast the kernel.
        cache.save([key + 100 for key in KEYS], buffers).wait()
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        blocks.fill_(3)
        cache.save(KEYS, buffers).wait()
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        blocks.fill_(4)
        cache.load(KEYS, buffers).wait()
        assert (blocks == 3).all()


@pytest.mark.parametrize("run_bytes", [8192, 65536])
def test_a_graph_survives_a_runtime_that_lives_while_it_is_captured(run_bytes, tables):
    engine = Engine(32, run_bytes)
    loaded = []

    def load_from(runtime: kvactor.Runtime) -> None:
        load = engine.open(runtime).load(KEYS, engine.layout.select(SECOND), after=kvactor.After())
        loaded.append(load.wait().blocks)

    def copy():
        with start(**tables) as runtime:
            cache = engine.open(runtime)
            cache.save(KEYS, engine.layout.select(FIRST), after=kvactor.After()).wait()
            cache.flush().wait()
            if not tables:
                return load_from(runtime)
        with start(**tables) as restarted:
            restarted.prepare_gpu(0)
            return load_from(restarted)

    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="global"):
        counter += 1
        other = threading.Thread(target=copy)
        other.start()
        other.join()
        counter += 2
    graph.replay()
    assert (counter.item(), loaded) == (3, [len(KEYS)])
    assert torch.equal(engine.read(SECOND), engine.read(FIRST))


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_tensors_of_the_other_allocators(allocator, monkeypatch):
    """One tensor is then many mappings, which the driver tells apart."""
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    result = run_program("""
        engine, keys = torch_rig.Engine(64, 300_002), list(range(32))
        with torch_rig.start() as runtime:
            cache = engine.open(runtime)
            cache.save(keys, engine.layout.select(range(32))).wait()
            cache.load(keys, engine.layout.select(range(32, 64))).wait()
            flat = torch.zeros(32, engine.layout.page_bytes, dtype=torch.uint8, device="cuda")
            cache.load(keys, flat).wait()
        saved = engine.read(range(32))
        print(torch.equal(engine.read(range(32, 64)), saved))
        print(torch.equal(flat, saved.permute(2, 0, 1, 3).flatten(1)))
    """)
    assert (result.returncode, result.stdout) == (0, "True\nTrue\n"), result.stderr


@pytest.mark.parametrize("leave", ["sys.exit(7)", "ctypes.CDLL(None).exit(7)"])
def test_exit_with_copies_in_flight(leave, tables):
    """C's `exit` passes Python by, so CUDA is torn down while the runtime still runs."""
    result = run_program(f"""
        engine, keys = torch_rig.Engine(256, 65536), list(range(256))
        runtime = torch_rig.start(**{{"memory": {{"size": "4GiB"}}}} | {tables!r})
        runtime.prepare_gpu(0)
        cache, pages = engine.open(runtime), engine.layout.select(range(256))
        cache.save(keys, pages).wait()
        copies = [cache.load(keys, pages) for _ in range(100)]
        copies += [cache.save([key + 256 * n for key in keys], pages) for n in range(1, 20)]
        assert not all(copy.ready() for copy in copies)
        {leave}
    """)
    assert result.returncode == 7, result.stderr
    assert "kvactor" not in result.stderr


def test_an_engine_that_is_killed_while_it_saves_leaves_a_keeper_only_whole_blocks(
    tmp_path: Path,
) -> None:
    with keeper(tmp_path) as (_, tables):
        result = run_program(f"""
            torch.manual_seed(1)
            engine, runtime = torch_rig.Engine(16, 65536), torch_rig.start(**{tables!r})
            runtime.prepare_gpu(0)
            cache, pages = engine.open(runtime), engine.layout.select(range(16))
            saves = [cache.save([16 * n + i for i in range(16)], pages) for n in range(32)]
            saves[0].wait()
            os.kill(os.getpid(), 9)
        """)
        assert result.returncode == -9, result.stderr
        torch.manual_seed(1)
        source, target = Engine(16, 65536), Engine(16, 65536)
        with start(**tables) as runtime:
            cache, pages = target.open(runtime), target.layout.select(FIRST)
            for first in range(0, 512, 16):
                keys = list(range(first, first + 16))
                blocks = cache.match(keys).wait().blocks
                assert blocks == 16 or first != 0
                if blocks != 0:
                    cache.load(keys[:blocks], target.layout.select(range(blocks))).wait()
                    assert torch.equal(target.read(range(blocks)), source.read(range(blocks)))
            cache.save([key + 1000 for key in KEYS], pages).wait()


def test_a_keeper_that_is_killed_during_loads_costs_only_those_loads(tmp_path):
    engine = Engine(32, 1 << 20)
    with keeper(tmp_path) as (process, tables), start(**tables) as runtime:
        cache = engine.open(runtime)
        cache.save(KEYS, engine.layout.select(FIRST)).wait()
        cache.load(KEYS, engine.layout.select(SECOND)).wait()
        loads = [cache.load(KEYS, engine.layout.select(SECOND), timeout=2) for _ in range(50)]
        loads[0].wait(check=False)
        process.kill()
        assert kvactor.Code.BUFFERS_NOT_RELEASED not in {load.status().code for load in loads}
        assert torch.equal(engine.read(SECOND), engine.read(FIRST))
        process.wait()

        with keeper(tmp_path), start(**tables) as other:
            fresh = Engine(32, 1 << 20)
            fresh.open(other).save(KEYS, fresh.layout.select(FIRST)).wait()
            limit = time.monotonic() + TIMEOUT
            while cache.match(KEYS).wait(check=False).blocks != len(KEYS):
                assert time.monotonic() < limit
            cache.load(KEYS, engine.layout.select(SECOND)).wait()
            assert torch.equal(engine.read(SECOND), fresh.read(FIRST))
