"""One rank of a server, in its own process, under the threads of SGLang's cache controller."""

import contextlib
import os
import sys
import threading

import torch
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import CacheRequestHandle
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import (
    HybridCacheController,
    PrefetchOperation,
)
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup, PoolEntry
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.runtime_context import get_parallel
from sglang_rig import (
    PAGE,
    device_pool,
    fill,
    holds_only,
    host_pool,
    indices,
    mamba_pool,
    server,
    wiped,
)

TIMEOUT = 120
_stack = contextlib.ExitStack()
_rank = None
_model = None


def join(rank, meeting):
    global _model
    # No cluster is configured, so a model of its own keeps this run apart from any other.
    _model = f"{meeting}-model"
    # That model has no files, so the ranks share only because their launcher gave them one id.
    os.environ["SGLANG_RUN_ID"] = _model
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # SGLang compiles its hash function on first use, with the environment's ninja.
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)


def start(*arguments):
    global _rank
    stop()
    _rank = Rank(*arguments)


def stop():
    _stack.close()


def call(method, *arguments):
    return getattr(_rank, method)(*arguments)


class Rank:
    def __init__(self, kind, with_state, extra, swap_ranks=False):
        rank = torch.distributed.get_rank() ^ swap_ranks
        self.own = f"rank {rank}"
        self.heads = "" if kind == "mla" else self.own
        device = device_pool(kind, pages=160)
        self.pool = host_pool(device=device)
        self.state = mamba_pool() if with_state else None
        entries = [PoolEntry(PoolName.KV, self.pool, device, int, is_primary_index_anchor=True)]
        if with_state:
            entries.append(PoolEntry(PoolName.MAMBA, self.state, None, int))
        _stack.enter_context(server(model_path=_model, tp_size=2))
        ranks = {"tp_rank": rank, "attn_tp_rank": rank, "pp_rank": 0, "attn_dcp_rank": 0}
        _stack.enter_context(get_parallel().override(**ranks))
        allocator = PagedTokenToKVPoolAllocator(
            device.size, PAGE, device.dtype, "cpu", device, False
        )
        self.controller = HybridCacheController(
            *(allocator, HostPoolGroup(entries), PAGE, torch.distributed.group.WORLD),
            threading.Event(),
            io_backend="direct",
            storage_backend="dynamic",
            model_name="served",
            storage_backend_extra_config=extra,
        )
        _stack.callback(self.controller.detach_storage_backend)

    def back_up(self, tokens):
        keys = get_storage_hash_str(tokens, None, page_size=PAGE)
        where = fill(self.pool, keys, range(1, len(keys) + 1), self.heads)
        states = self.state and self._states(keys[-1:], fill(self.state, keys[-1:], [3], self.own))
        self.controller.write_storage(where, tokens, keys, [], states)
        self.controller.ack_backup_queue.get(timeout=TIMEOUT)

    def prefetch(self, tokens):
        """Does the scheduler's part. Gives the pages found, and whether every byte is right."""
        controller = self.controller
        states = self.state and self._states(["?"], indices(wiped(self.state), [9]))
        operation = PrefetchOperation(CacheRequestHandle("request", 0), tokens, None, [], states)
        controller.prefetch_queue.put(operation)
        keys = controller.prefetch_hit_queue.get(timeout=TIMEOUT).hash_value
        if not keys:
            return 0, True
        pages = range(300, 300 - 2 * len(keys), -2)
        operation.host_indices = indices(wiped(self.pool), pages)
        controller.prefetch_buffer.put(operation)
        while not controller.ack_prefetch_queue.get(timeout=TIMEOUT).completed_req:
            pass
        exact = holds_only(self.pool, keys, pages, self.heads)
        return len(keys), exact and (not states or holds_only(self.state, keys[-1:], [9], self.own))

    def hits(self):
        storage = self.controller.storage_backend
        assert storage.failures == {}
        return storage.runtime.statistics().hits

    def _states(self, keys, where):
        policy = PoolHitPolicy.TRAILING_PAGES
        return [PoolTransfer(PoolName.MAMBA, host_indices=where, keys=keys, hit_policy=policy)]
