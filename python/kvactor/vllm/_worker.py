"""A worker's half: it starts the planned copies, and reports each once."""

import socket
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.logger import init_logger

from .. import Cache, CacheSpec, Code, Operation, PagedLayout, Report
from .._engine import rank_config
from .._node import Node
from . import _weights
from ._lookup import trace_id
from ._messages import NO_PAGE, Chain, Handshake, Job, Plan, SavesDone
from ._pages import pages_of
from ._settings import config_of, rank_of, revision_of, seconds, unsupported
from ._specs import spec_of

logger = init_logger("vllm.kvactor")

_LAST_SAVES_S = 1.0
_QUIET_S = 10.0

_copiers: "weakref.WeakSet[Copier]" = weakref.WeakSet()


class _GroupCache(NamedTuple):
    spec: CacheSpec
    layout: PagedLayout


@dataclass
class _Running:
    job: Job
    copies: list[tuple[Chain, Operation[Report]]]
    lacks_cache: bool = False


def finish_saves(_worker: object) -> None:
    """For `collective_rpc`: returns once no save that was planned so far reads vLLM's blocks."""
    for copier in _copiers:
        copier.finish_saves()


class Copier:
    def __init__(self, vllm_config: VllmConfig, kv_cache_config: Any) -> None:
        self._vllm_config = vllm_config
        self._kv_cache_config = kv_cache_config
        self._config = config_of(vllm_config)
        self._rank = rank_of(vllm_config)
        # With MLA, or with fewer KV heads than ranks, neighbouring ranks hold the same bytes.
        self._replicas: int = kv_cache_config.kv_tp_replicas
        self._node: Node | None = None
        self._group_caches: dict[int, _GroupCache] = {}
        self._device = torch.device("cpu")
        self._plan = Plan()
        self._loads: list[_Running] = []
        self._saves: list[_Running] = []
        self._bad_pages: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._hits: Counter[str] = Counter()
        self._quiet_until = 0.0
        self._digests = _weights.at_start(vllm_config, revision_of(vllm_config))
        _copiers.add(self)

    def register(self, tensors: Mapping[str, Any]) -> None:
        for name, layer in self._vllm_config.compilation_config.static_forward_context.items():
            if any("PrefixLM" in kind.__name__ for kind in type(layer).__mro__):
                raise unsupported(f"{name}, whose keys and values depend on later tokens")
        groups = self._kv_cache_config.kv_cache_groups
        found = [pages_of(group, tensors, self._kv_cache_config.num_blocks) for group in groups]
        shards = self._vllm_config.parallel_config.tensor_parallel_size // self._replicas
        is_first = self._node is None
        self._node = self._node or Node(rank_config(self._config, str(self._rank)), logger)
        for number, (group, pages) in enumerate(zip(groups, found, strict=True)):
            if pages is not None:
                spec = spec_of(self._vllm_config, self._rank.stage, shards, number, group, pages)
                self._node.open(spec)
                self._group_caches[number] = _GroupCache(spec, pages.layout)
                self._device = tensors[group.layer_names[0]].device
        if self._device.type == "cuda":
            self._node.prepare_gpu(self._device.index)
        if is_first and self._rank.stage == self._rank.tensor == 0:
            self._node.announce()

    def handshake(self) -> Handshake:
        specs = {number: group_cache.spec for number, group_cache in self._group_caches.items()}
        return Handshake(socket.gethostname(), specs, *self._digests)

    def accept(self, plan: Plan) -> None:
        self._plan.loads += plan.loads
        self._plan.saves += plan.saves

    def start_loads(self) -> None:
        jobs, self._plan.loads = self._plan.loads, []
        self._loads += [self._start(job, Cache.load, "load") for job in jobs]

    def start_saves(self) -> None:
        jobs, self._plan.saves = self._plan.saves, []
        for job in jobs:
            # Replicas take turns, so that all their pools fill.
            is_mine = job.number % self._replicas == self._rank.tensor % self._replicas
            is_wanted = is_mine and not (job.adapter and job.adapter.have_changed())
            self._saves.append(
                self._start(job, Cache.save, "save") if is_wanted else _Running(job, [])
            )

    def finish_saves(self) -> None:
        self._saves += [_Running(job, []) for job in self._plan.saves]
        self._plan.saves.clear()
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
        numbers = Counter(save.job.number for save in self._take_finished(self._saves, "save"))
        return SavesDone(numbers) if numbers else None

    def take_counts(self) -> dict[str, int]:
        if self._counts and self._node and (runtime := self._node.runtime):
            hits = runtime.statistics().hits
            total = Counter(memory_blocks=hits.memory, disk_blocks=hits.disk, peer_blocks=hits.peer)
            self._counts.update(total - self._hits)
            self._hits = total
        counts, self._counts = self._counts, Counter()
        return dict(+counts)

    def close(self) -> None:
        end = time.monotonic() + _LAST_SAVES_S
        for save in self._saves:
            for _, operation in save.copies:
                operation.wait_for(max(end - time.monotonic(), 0))
        if self._node is not None:
            self._node.close()

    def _start(self, job: Job, call: Callable[..., Operation[Report]], kind: str) -> _Running:
        # A load must not overtake a kernel that still uses its pages, nor a save the forward pass.
        after = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        assert self._node is not None
        running = _Running(job, [])
        for chain in job.chains:
            if (group_cache := self._group_caches.get(chain.group)) is None:
                continue
            if (cache := self._node.cache(group_cache.spec)) is None:
                running.lacks_cache = True
                self._counts[f"{kind}_failures"] += 1
                continue
            skip = [page == NO_PAGE for page in chain.pages]
            gibibytes = skip.count(False) * group_cache.layout.page_bytes / 2**30
            operation = call(
                cache,
                chain.keys,
                group_cache.layout.select(chain.pages),
                skip=skip,
                parts=[f"tp{self._rank.tensor // self._replicas}"],
                timeout=seconds(self._config["timeouts"][kind]) * max(gibibytes, 1),
                after=after,
                trace_id=trace_id(job.request_id),
            )
            running.copies.append((chain, operation))
        return running

    def _take_finished(self, running: list[_Running], kind: str) -> list[_Running]:
        finished: list[_Running] = []
        unfinished: list[_Running] = []
        for item in running:
            is_done = all(operation.ready() for _, operation in item.copies)
            (finished if is_done else unfinished).append(item)
        running[:] = unfinished
        for item in finished:
            for chain, operation in item.copies:
                self._count(kind, self._group_caches[chain.group].layout, operation)
        return finished

    def _count(self, kind: str, layout: PagedLayout, operation: Operation[Report]) -> None:
        status = operation.status()
        if status.code is Code.BUFFERS_NOT_RELEASED:
            operation.wait()  # Raises: a hung GPU may still write pages that vLLM would reuse.
        blocks = operation.wait(check=False).count(Code.OK)
        self._counts[f"{kind}_blocks"] += blocks
        self._counts[f"{kind}_bytes"] += blocks * layout.page_bytes
        if not status:
            self._counts[f"{kind}_failures"] += 1
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _QUIET_S
                logger.warning(
                    "kvactor: a %s failed, which costs a recompute: %s", kind, status.message
                )
