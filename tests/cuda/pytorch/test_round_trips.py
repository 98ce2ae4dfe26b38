"""PyTorch's CUDA tensors come back bit for bit, from every place that keeps blocks."""

import pytest
import torch
from torch_rig import LAYERS, Engine, keeper, start

KEYS = list(range(1, 25))
PAGES = 64
SAVED = [7 * key % PAGES for key in KEYS]
LOADED = [11 * key % PAGES for key in KEYS]

# Odd and even runs for the scatter kernel, and for the copy engines.
run_sizes = pytest.mark.parametrize("run_bytes", [1002, 8192, 65536, 300_002])


def check_load(runtime, source, run_bytes, dtype=torch.bfloat16):
    """The blocks arrive in their pages, layer by layer, and no other page changes."""
    target = Engine(PAGES, run_bytes, dtype)
    expected = target.read(range(PAGES))
    expected[:, :, LOADED] = source.read(SAVED)
    stream = torch.cuda.Stream()
    load = target.open(runtime).load(KEYS, target.layout.select(LOADED))
    seen = []
    with torch.cuda.stream(stream):
        for layer in range(LAYERS):
            load.wait_layer(layer, stream)
            seen.append(target.bits[layer].clone())
    assert load.wait().blocks == len(KEYS)
    stream.synchronize()
    assert torch.equal(torch.stack(seen), expected)
    assert torch.equal(target.read(range(PAGES)), expected)


def save(runtime, run_bytes, dtype=torch.bfloat16):
    source = Engine(PAGES, run_bytes, dtype)
    cache = source.open(runtime)
    assert cache.save(KEYS, source.layout.select(SAVED)).wait().blocks == len(KEYS)
    cache.flush().wait()
    return source


@run_sizes
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_from_the_own_pool(run_bytes, dtype):
    with start() as runtime:
        check_load(runtime, save(runtime, run_bytes, dtype), run_bytes, dtype)
        assert runtime.statistics().hits.memory == len(KEYS)


@run_sizes
@pytest.mark.parametrize("is_prepared", [False, True])
def test_from_a_keeper_after_the_engine_has_restarted(run_bytes, is_prepared, tmp_path):
    """The first copies of an engine that is not prepared meet a pool that is not pinned yet."""
    with keeper(tmp_path) as (_, tables):
        with start(**tables) as runtime:
            if is_prepared:
                runtime.prepare_gpu(0)
            source = save(runtime, run_bytes)
        with start(**tables) as runtime:
            if is_prepared:
                runtime.prepare_gpu(0)
            for _ in range(8):
                check_load(runtime, source, run_bytes)
            assert runtime.statistics().hits.peer == 8 * len(KEYS)


@run_sizes
def test_from_disk(run_bytes, tmp_path):
    disk = {"path": tmp_path / "kv", "size": "1GiB"}
    with start(disk=disk) as runtime:
        source = save(runtime, run_bytes)
    with start(disk=disk) as runtime:
        check_load(runtime, source, run_bytes)
        assert runtime.statistics().hits.disk == len(KEYS)


def test_between_the_gpu_and_pinned_or_plain_cpu_tensors():
    blocks = torch.randint(256, (len(KEYS), 8192 * LAYERS), dtype=torch.uint8, device="cuda")
    with start() as runtime:
        cache = Engine(1, 4096).open(runtime)
        cache.save(KEYS, blocks).wait()
        for pinned in (False, True):
            on_cpu = torch.zeros(blocks.shape, dtype=torch.uint8, pin_memory=pinned)
            cache.load(KEYS, on_cpu).wait()
            assert torch.equal(on_cpu, blocks.cpu())
