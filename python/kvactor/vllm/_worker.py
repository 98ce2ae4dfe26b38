"""A worker's half: it starts the planned copies, and reports each once."""

import secrets
import socket
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.logger import init_logger

from .. import Cache, CacheSpec, Code, Operation, Report
from .._engine import rank_config
from .._node import Node
from . import _weights
from ._lookup import trace_id
from ._messages import NO_PAGE, Chain, Handshake, Load, Plan, Save, SavesDone
from ._pages import Layer, Pages, layers_of, pages_by_head, pages_by_rank
from ._settings import config_of, rank_of, revision_of, seconds, settings_of, unsupported
from ._specs import spec_of
from ._warnings import RareWarning

logger = init_logger("vllm.kvactor")

_LAST_SAVES_S = 1.0

Job = TypeVar("Job", Load, Save)

_copiers: "weakref.WeakSet[Copier]" = weakref.WeakSet()


class _GroupCache(NamedTuple):
    spec: CacheSpec
    pages: Pages


@dataclass
class _Running(Generic[Job]):
    job: Job
    copies: list[tuple[Chain, Operation[Report]]] = field(default_factory=list)
    lacks_cache: bool = False


def finish_saves(_worker: object, names: Set[str], unsent: Sequence[Save]) -> None:
    """For `collective_rpc`: returns once no save of the named copiers reads vLLM's blocks."""
    for copier in _copiers:
        if copier.name in names:
            copier.finish_saves(unsent)


class Copier:
    def __init__(self, vllm_config: VllmConfig, kv_cache_config: Any) -> None:
        self._vllm_config = vllm_config
        self._kv_cache_config = kv_cache_config
        self._config = config_of(vllm_config)
        self._rank = rank_of(vllm_config)
        self.name = secrets.token_hex(8)
        self._timeouts_s = {
            kind: seconds(self._config["timeouts"][kind]) for kind in ("load", "save")
        }
        self._node: Node | None = None
        self._group_caches: dict[int, _GroupCache] = {}
        self._device = torch.device("cpu")
        self._has_a_row_for_each_token = True
        self._planned_loads: list[Load] = []
        self._planned_saves: list[Save] = []
        self._loads: list[_Running[Load]] = []
        self._saves: list[_Running[Save]] = []
        self._bad_pages: set[int] = set()
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._hits: Counter[str] = Counter()
        self._warn = RareWarning(logger)
        self._digests = _weights.at_start(vllm_config, revision_of(vllm_config))
        _copiers.add(self)

    def register(self, tensors: Mapping[str, Any]) -> None:
        for name, layer in self._vllm_config.compilation_config.static_forward_context.items():
            if any("PrefixLM" in kind.__name__ for kind in type(layer).__mro__):
                raise unsupported(f"{name}, whose keys and values depend on later tokens")
        group_caches = {}
        for number in self._kv_cache_config.prefix_cacheable_group_ids:
            group = self._kv_cache_config.kv_cache_groups[number]
            if layers := layers_of(group, tensors, self._kv_cache_config.num_blocks):
                pages = self._pages_of(layers)
                spec = spec_of(self._vllm_config, self._rank.stage, number, group, pages)
                group_caches[number] = _GroupCache(spec, pages)
                self._device = layers[0].pages.device
                self._has_a_row_for_each_token &= all(map(Layer.has_a_row_for_each_token, layers))
        is_first = self._node is None
        self._node = self._node or Node(rank_config(self._config, str(self._rank)), logger)
        for group_cache in group_caches.values():
            self._node.open(group_cache.spec)
        self._group_caches = group_caches
        if self._device.type == "cuda":
            self._node.prepare_gpu(self._device.index)
        if is_first and self._rank.stage == self._rank.tensor == 0:
            self._node.announce()

    def handshake(self) -> Handshake:
        specs = {number: group_cache.spec for number, group_cache in self._group_caches.items()}
        has_rows = self._has_a_row_for_each_token
        return Handshake(self.name, socket.gethostname(), specs, has_rows, *self._digests)

    def accept(self, plan: Plan) -> None:
        self._planned_loads.extend(plan.loads)
        for save in plan.saves:
            if save.is_computed:
                self._start_save(save)
            else:
                self._planned_saves.append(save)

    def start_loads(self) -> None:
        while self._planned_loads:
            self._loads.append(running := _Running(self._planned_loads.pop(0)))
            for chain in running.job.chains:
                self._start(running, chain, Cache.load, "load")

    def start_saves(self) -> None:
        while self._planned_saves:
            self._start_save(self._planned_saves.pop(0))

    def finish_saves(self, unsent: Sequence[Save]) -> None:
        self.accept(Plan(saves=unsent))
        self._saves += map(_Running, self._planned_saves)
        self._planned_saves.clear()
        for save in self._saves:
            for _, operation in save.copies:
                operation.wait(check=False)

    def finished_loads(self) -> KVConnectorTransferResults:
        results = KVConnectorTransferResults()
        for load in self._take_finished(self._loads, "load"):
            results.finished_recving.add(load.job.request_id)
            if load.lacks_cache and load.job.may_fail_in_part:
                self._bad_pages.update(set(load.job.chains[0].pages) - {NO_PAGE})
            elif load.lacks_cache:
                results.failed_recving.add(load.job.request_id)
            for chain, operation in load.copies:
                bad = chain.pages[operation.wait(check=False).blocks :]
                if bad and load.job.may_fail_in_part:
                    self._bad_pages.update(page for page in bad if page != NO_PAGE)
                elif not operation.status():
                    results.failed_recving.add(load.job.request_id)
        return results

    def take_bad_pages(self) -> set[int]:
        pages, self._bad_pages = self._bad_pages, set()
        return pages

    def finished_saves(self) -> SavesDone | None:
        finished = self._take_finished(self._saves, "save")
        return SavesDone([save.job.number for save in finished]) if finished else None

    def take_counts(self) -> dict[str, int]:
        if not self._counts:
            return {}
        if "load_blocks" in self._counts and self._node and (runtime := self._node.runtime):
            hits = runtime.statistics().hits
            total = Counter(
                memory_blocks=hits.memory,
                disk_blocks=hits.disk,
                peer_blocks=hits.peer,
                store_blocks=hits.store,
            )
            self._counts.update(total - self._hits)
            self._hits = total
        counts = {name: count for name, count in self._counts.items() if count}
        self._counts.clear()
        return counts

    def close(self) -> None:
        end = time.monotonic() + _LAST_SAVES_S
        for save in self._saves:
            for _, operation in save.copies:
                operation.wait_for(max(end - time.monotonic(), 0))
        if self._node is not None:
            self._node.close()

    def _pages_of(self, layers: list[Layer]) -> Pages:
        config = self._vllm_config
        if settings_of(config.kv_transfer_config).share_between_tp_sizes:
            return pages_by_head(layers, self._rank.tensor, config)
        ranks = config.parallel_config.tensor_parallel_size
        return pages_by_rank(layers, self._rank.tensor, ranks, self._kv_cache_config.kv_tp_replicas)

    def _start_save(self, save: Save) -> None:
        self._saves.append(running := _Running(save))
        if save.adapter and save.adapter.have_changed():
            return
        for chain in save.chains:
            if (group_cache := self._group_caches.get(chain.group)) is None:
                continue
            # Replicas take turns, so that all their pools fill.
            if (save.turn - self._rank.tensor) % group_cache.pages.replicas == 0:
                hit_blocks = min(save.hit_tokens // group_cache.spec.block_tokens, len(chain.keys))
                options = {"more_follows": not save.is_last, "hit_blocks": hit_blocks}
                self._start(running, chain, Cache.save, "save", reuse=save.reuse, **options)

    def _start(
        self,
        running: _Running[Job],
        chain: Chain,
        call: Callable[..., Operation[Report]],
        kind: str,
        **options: object,
    ) -> None:
        if (group_cache := self._group_caches.get(chain.group)) is None:
            return
        assert self._node is not None
        if (cache := self._node.cache(group_cache.spec)) is None:
            running.lacks_cache = True
            self._counts[f"{kind}_failures"] += 1
            return
        layout, count = group_cache.pages.layout, chain.page_count()
        first = len(chain.pages) - count
        has_gaps = NO_PAGE in chain.pages[first:]
        # A load must not overtake a kernel that still uses its pages, nor a save the forward pass.
        after = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        operation = call(
            cache,
            chain.keys,
            layout.select(chain.pages),
            skip=[page == NO_PAGE for page in chain.pages] if has_gaps else first,
            parts=group_cache.pages.own_parts,
            timeout=self._timeouts_s[kind] * max(count * layout.page_bytes / 2**30, 1),
            after=after,
            trace_id=trace_id(running.job.request_id),
            **options,
        )
        running.copies.append((chain, operation))

    def _take_finished(self, running: list[_Running[Job]], kind: str) -> list[_Running[Job]]:
        if not running:
            return []
        finished: list[_Running[Job]] = []
        unfinished: list[_Running[Job]] = []
        for item in running:
            is_done = all(operation.ready() for _, operation in item.copies)
            (finished if is_done else unfinished).append(item)
        running[:] = unfinished
        for item in finished:
            for chain, operation in item.copies:
                self._count(kind, chain, operation)
        return finished

    def _count(self, kind: str, chain: Chain, operation: Operation[Report]) -> None:
        report = operation.wait(check=False)
        blocks = report.count(Code.OK)
        self._counts[f"{kind}_blocks"] += blocks
        self._counts[f"{kind}_bytes"] += (
            blocks * self._group_caches[chain.group].pages.layout.page_bytes
        )
        # A status takes time to make, and every request ends with saves.
        if kind == "save" and report.blocks == len(chain.keys):
            return
        status = operation.status()
        if status.code is Code.BUFFERS_NOT_RELEASED:
            operation.wait()  # Raises: a hung GPU may still write pages that vLLM would reuse.
        if not status:
            self._counts[f"{kind}_failures"] += 1
            self._warn(f"a {kind} failed, which costs a recompute: {status.message}")
