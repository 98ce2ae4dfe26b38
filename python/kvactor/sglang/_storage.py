"""The calls that SGLang makes."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from sglang.srt.mem_cache.hicache_storage import HiCacheStorage, PoolHitPolicy, PoolTransferResult

from .._engine import check_memory, check_paths, rank_config
from .._errors import Code, invalid
from .._node import Node
from .._runtime import Runtime
from ._config import rank_name, runtime_config, spans_hosts
from ._identity import Identity
from ._pages import Pages
from ._stats import CallStats
from ._store import Store, leading

_log = logging.getLogger(__package__)

_KV = "kv"


class KvactorStorage(HiCacheStorage):
    """SGLang's storage backend for one rank. It owns the rank's node and a store for each pool.

    Only starting it and registering a pool can raise. After that a failure is a miss, or a page
    that is not saved, and is counted in `failures`.
    """

    # The heads of a draft model are split between ranks even if the target's pages are not.
    rank_keyed_mha_drafts = True

    def __init__(self, storage_config: Any, _arguments: Mapping[str, Any] | None = None) -> None:
        self._identity = Identity(storage_config)
        self._zero_copy = bool((storage_config.extra_config or {}).get("interface_v1"))
        self._stats = CallStats(export=storage_config.enable_storage_metrics)
        self._stores: dict[str, Store] = {}
        config = runtime_config(storage_config, self._identity.model)
        arguments = self._identity.arguments
        # One writer will not do if the other ranks cannot reach its host. On each host, the
        # first rank to save a page still is the only one to store it.
        self.requires_rank_local_backup = arguments["nnodes"] > 1 and not spans_hosts(config)
        if self.requires_rank_local_backup and self._identity.replicated:
            _log.warning("kvactor: this server spans hosts, but its cluster has no address")
        check_paths(config)
        check_memory(config)
        self._node = Node(rank_config(config, rank_name(storage_config, arguments)), _log)
        if storage_config.tp_rank == storage_config.pp_rank == storage_config.attn_cp_rank == 0:
            self._node.announce()

    @property
    def runtime(self) -> Runtime | None:
        """This rank's runtime, for its metrics and statistics. None while it cannot start."""
        return self._node.runtime

    @property
    def failures(self) -> dict[tuple[str, Code], int]:
        """How many calls have failed, by operation and code."""
        return self._stats.failures()

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        self._register(_KV, mem_pool_host, try_direct=self._zero_copy)
        super().register_mem_pool_host(mem_pool_host)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        name = str(host_pool_name)
        main = self._stores.get(_KV)
        if main is not None and main.pages.pool is host_pool:
            self._stores[name] = main
        else:
            self._register(name, host_pool, try_direct=True)
        super().register_mem_host_pool_v2(host_pool, host_pool_name)

    def batch_exists(self, keys: Sequence[str], extra_info: Any = None) -> int:
        with self._stats.guard("match"):
            return self._store(_KV).count_prefix(keys)
        return 0

    def batch_get_v1(
        self, keys: Sequence[str], host_indices: Any, extra_info: Any = None
    ) -> list[bool]:
        return self._load(_KV, keys, host_indices)

    def batch_set_v1(
        self, keys: Sequence[str], host_indices: Any, extra_info: Any = None
    ) -> list[bool]:
        return self._save(_KV, keys, host_indices, extra_info)

    def batch_exists_v2(
        self, keys: Sequence[str], pool_transfers: Any = None, extra_info: Any = None
    ) -> Any:
        with self._stats.guard("match"):
            found = self._store(_KV).count_prefix(keys)
            hits = {_KV: found}
            ends = set(range(1, found + 1))
            for transfer in pool_transfers or ():
                own = _restorable(transfer, self._store(transfer.name).find(keys[:found]))
                hits[transfer.name] = max(own, default=0)
                ends.intersection_update(own)
            hits = {name: count for name, count in hits.items() if count}
            return PoolTransferResult(max(ends, default=0), hits, sorted(ends))
        return PoolTransferResult.empty()

    def batch_get_v2(self, transfers: Any, extra_info: Any = None) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            loaded = self._load(each.name, each.keys or (), each.host_indices)
            results.setdefault(each.name, []).extend(loaded)
        return results

    def batch_set_v2(self, transfers: Any, extra_info: Any = None) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for each in transfers:
            # A sliding window or a recurrent state is useful without the pages before it, so it is
            # not saved as a chain.
            chain = extra_info if each.hit_policy == PoolHitPolicy.ALL_PAGES else None
            saved = self._save(each.name, each.keys or (), each.host_indices, chain)
            results.setdefault(each.name, []).extend(saved)
        return results

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def get(self, key: str, target_location: Any = None, target_sizes: Any = None) -> Any:
        return self.batch_get([key], None if target_location is None else [target_location])[0]

    def batch_get(
        self, keys: Sequence[str], target_locations: Any = None, target_sizes: Any = None
    ) -> list[Any]:
        with self._stats.guard("load"):
            store = self._store(_KV)
            if (flats := target_locations) is None:
                flats = [store.pages.pool.get_dummy_flat_data_page() for _ in keys]
            loaded = store.load_flat(keys, flats)
            return [flat if done else None for flat, done in zip(flats, loaded, strict=True)]
        return [None] * len(keys)

    def set(
        self, key: str, value: Any = None, target_location: Any = None, target_sizes: Any = None
    ) -> bool:
        return self.batch_set([key], [target_location if value is None else value])

    def batch_set(
        self,
        keys: Sequence[str],
        values: Any = None,
        target_locations: Any = None,
        target_sizes: Any = None,
    ) -> bool:
        with self._stats.guard("save"):
            flats = target_locations if values is None else values
            return self._store(_KV).save_flat(keys, flats).count(True) == len(keys)
        return False

    def clear(self) -> None:
        """Erases this rank's pages from memory and disk, and those of its replicas.

        If that fails, this server at least gets keys of its own, and so misses them.
        """
        if self._identity.weights.is_switching_role:
            return
        erased = [self._erase(store) for store in dict.fromkeys(self._stores.values())]
        if not all(erased):
            self._identity.weights.leave_old_pages()

    def get_stats(self) -> Any:
        """The loads and saves since the last call."""
        return self._stats.take_metrics()

    def close(self) -> None:
        """Waits until the disk has what was saved."""
        stores, self._stores = self._stores, {}
        for store in dict.fromkeys(stores.values()):
            with self._stats.guard("flush"):
                store.cache.flush().wait()
        with self._stats.guard("close"):
            self._node.close()

    def _register(self, name: str, pool: Any, *, try_direct: bool) -> None:
        pages = Pages(name, pool, try_direct=try_direct)
        self._stores[name] = Store(name, pages, self._node, self._identity, self._stats)

    def _erase(self, store: Store) -> bool:
        with self._stats.guard("reset"):
            store.cache.reset().wait()
            return True
        return False

    def _store(self, name: str) -> Store:
        if (store := self._stores.get(str(name))) is None:
            raise invalid(f"the host pool '{name}' is not registered, or the backend is closed")
        return store

    def _load(self, name: str, keys: Sequence[str], indices: Any) -> list[bool]:
        with self._stats.guard("load"):
            return _one_each(self._store(name).load(keys, indices), keys) if keys else []
        return [False] * len(keys)

    def _save(self, name: str, keys: Sequence[str], indices: Any, extra_info: Any) -> list[bool]:
        with self._stats.guard("save"):
            before = getattr(extra_info, "prefix_keys", None) or ()
            return _one_each(self._store(name).save(keys, indices, before), keys) if keys else []
        return [False] * len(keys)


def _one_each(flags: list[bool], keys: Sequence[str]) -> list[bool]:
    """A call that was refused as a whole may have no code for each block."""
    return flags if len(flags) == len(keys) else [False] * len(keys)


def _restorable(transfer: Any, present: Sequence[bool]) -> Sequence[int]:
    """The lengths of the prefixes that one pool can serve."""
    if transfer.hit_policy == PoolHitPolicy.ALL_PAGES:
        return range(1, leading(present) + 1)
    if transfer.hit_policy != PoolHitPolicy.TRAILING_PAGES:
        raise invalid(f"the hit policy {transfer.hit_policy} is not supported")
    window = len(transfer.keys or ()) or 1
    ends = []
    in_a_row = 0
    for end, is_there in enumerate(present, 1):
        in_a_row = in_a_row + 1 if is_there else 0
        if in_a_row >= min(window, end):
            ends.append(end)
    return ends
