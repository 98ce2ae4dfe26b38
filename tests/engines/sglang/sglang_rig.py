"""SGLang's real pools and factory, on CPU, with bytes that follow from their keys."""

import hashlib

import numpy
import torch
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.device_pool_info import MambaStateBufferInfo
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
from sglang.srt.mem_cache.hybrid_cache import hybrid_pool_assembler
from sglang.srt.mem_cache.pool_host import common
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory
from sglang.srt.runtime_context import get_context

PAGE = 4
GUARD = 0xEE
LAYOUTS = ["layer_first", "page_first", "page_first_direct"]
BACKEND = {
    "backend_name": "kvactor",
    "module_path": "kvactor.sglang",
    "class_name": "KvactorStorage",
    "interface_v1": 1,
}

# Pinning needs CUDA. It changes no address and no byte.
common._cuda_host_register = lambda *_: None


def server(**arguments):
    """Publishes a server's arguments, as SGLang's scheduler does before it makes its cache."""
    defaults = {"model_path": "test/model", "hicache_ratio": 2.0, "device": "cpu"}
    return get_context().override_server_args(**{**defaults, **arguments})


def device_pool(kind="mha", page=PAGE, dtype=torch.bfloat16, pages=16, **geometry):
    shared = {"size": pages * page, "page_size": page, "dtype": dtype, "layer_num": 3}
    shared |= {"device": "cpu", "enable_memory_saver": False}
    if kind == "mla":
        return memory_pool.MLATokenToKVPool(kv_lora_rank=24, qk_rope_head_dim=8, **shared)
    geometry = {"head_num": 2, "head_dim": 16, "enable_alt_stream": False, **geometry}
    return memory_pool.MHATokenToKVPool(**{**shared, **geometry})


def host_pool(kind="mha", layout="page_first", device=None, **options):
    device = device or device_pool(kind, **options)
    with server(hicache_mem_layout=layout):
        pool = hybrid_pool_assembler.build_kv_host_pool(kv_pool=device, page_size=device.page_size)
    pool.pin_memory = False
    return wiped(pool)


def mamba_pool(layout="page_first", side_state=False):
    info = MambaStateBufferInfo(
        temporal=torch.zeros(2, 16, 2, 4, 4),
        conv=(torch.zeros(2, 16, 8, 3, dtype=torch.bfloat16),),
        extra_checkpoint_buffers=(torch.zeros(16, 6),) if side_state else (),
    )
    return wiped(MambaPoolHost(info, 2.0, 0, device_capacity=16, pin_memory=False, layout=layout))


def tensors(pool):
    """All the memory of a pool."""
    if isinstance(pool, MambaPoolHost):
        return [pool.temporal_buffer, *pool.conv_buffer, *pool.slot_state_buffers]
    for name in ("index_k_with_scale_buffer", "kv_buffer"):
        if (memory := getattr(pool, name, None)) is not None:
            return list(memory) if isinstance(memory, list | tuple) else [memory]
    return []


def wiped(pool):
    for tensor in tensors(pool):
        tensor.view(torch.uint8).fill_(GUARD)
    return pool


def snapshot(pool):
    return b"".join(tensor.view(torch.uint8).numpy().tobytes() for tensor in tensors(pool))


def hashes(count, chain="a"):
    return [hashlib.sha256(f"{chain} {at}".encode()).hexdigest() for at in range(count)]


def noise(seed, size):
    data = bytearray(hashlib.shake_128(seed.encode()).digest(size))
    return torch.from_numpy(numpy.frombuffer(data, numpy.uint8))


def indices(pool, pages):
    return (torch.tensor(pages)[:, None] * pool.page_size + torch.arange(pool.page_size)).flatten()


def fill(pool, keys, pages, rank=""):
    """Writes through the pool's own flat pages, so not by the addresses that kvactor uses."""
    for key, page in zip(keys, pages, strict=True):
        flat = pool.get_dummy_flat_data_page()
        data = noise(key + rank, flat.nbytes).view(flat.dtype)
        pool.set_from_flat_data_page(page * pool.page_size, data)
    return indices(pool, pages)


def holds_only(pool, keys, pages, rank=""):
    """Whether those pages are exact, and every other byte of the pool still is a guard."""
    found = snapshot(pool)
    wiped(pool)
    if keys:
        fill(pool, keys, pages, rank)
    return found == snapshot(pool)


def extra_config(folder, **extra):
    cluster = {"folder": str(folder), "name": "test"}
    # Most tests have no files of a model, so they vouch for it.
    tables = {"revision": "test", "memory": {"size": "16MiB"}, "cluster": cluster, **TIMEOUTS}
    return {**BACKEND, **tables, **extra}


# A busy machine must not turn a hit into a miss.
TIMEOUTS = {"timeouts": dict.fromkeys(("match", "load", "save", "peer", "join"), "60s")}


def create(pool, extra, **fields):
    defaults = {
        "tp_rank": 0,
        "tp_size": 1,
        "pp_rank": 0,
        "pp_size": 1,
        "attn_cp_rank": 0,
        "attn_cp_size": 1,
        "model_name": "served",
        "is_mla_model": type(pool).__name__.startswith("MLA"),
        "enable_storage_metrics": False,
        "is_page_first_layout": pool.layout == "page_first",
    }
    config = HiCacheStorageConfig(**{**defaults, **fields}, extra_config=extra)
    storage = StorageBackendFactory.create_backend("dynamic", config, pool)
    try:
        storage.register_mem_pool_host(pool)
    except Exception:
        storage.close()
        raise
    return storage
