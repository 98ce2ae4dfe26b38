"""vLLM's interface of a secondary tier."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm.logger import init_logger
from vllm.v1.kv_offload.base import (
    Locality,
    LookupResult,
    OffloadKey,
    OffloadPolicy,
    ReqContext,
    get_offload_group_idx,
)
from vllm.v1.kv_offload.tiering.base import (
    JobResult,
    SecondaryTierManager,
    SecondaryTierRequestContext,
    TransferJob,
)

from .._engine import rank_config
from .._identity.model import Digest
from .._node import Node
from ..vllm._settings import config_of, revision_of, unsupported
from . import _metrics, _workers
from ._copies import Copies
from ._groups import Group, groups_of
from ._requests import Requests
from ._settings import with_settings

logger = init_logger("vllm.kvactor")

# vLLM 0.35 takes a row for a chunk as soon as a lookup hits. Later versions only ask in a lookup,
# and a load takes its rows when the tier calls `materialize`.
_LOOKUP_TAKES_ROWS = not hasattr(TransferJob, "materialize")


@dataclass(frozen=True)
class _Started:
    node: Node
    groups: dict[int, Group]
    requests: Requests
    copies: Copies


class KvactorTier(SecondaryTierManager):
    """vLLM calls it under one lock. Only `start`, `drain_jobs` and `shutdown` wait for anything.

    It caches nothing until `_hooks` has started it, since vLLM tells a tier too little for a key.
    """

    def __init__(
        self, offloading_spec: Any, tier_type: str, locality: str | None = None, **settings: Any
    ) -> None:
        # The memory comes as `primary_kv_view` in vLLM 0.35, and in `parent_ctx` after that.
        names = ("primary_kv_view", "parent_ctx", "backpressure_detector", "access_mode")
        for_vllm = {name: settings.pop(name) for name in names if name in settings}
        super().__init__(offloading_spec=offloading_spec, tier_type=tier_type, **for_vllm)
        self.locality = None if locality is None else Locality(locality)
        self._settings = settings
        self._started: _Started | None = None
        self._results: list[JobResult] = []
        """Of the jobs that needed no copy."""
        self._sources = _metrics.Sources()
        self._has_new_results = False

    @property
    def requests(self) -> Requests | None:
        return self._started.requests if self._started else None

    def start(self, executor: Any, kv_cache_config: Any, tiers: Sequence[Any]) -> Requests:
        """Asks the workers what they run, and starts kvactor. `tiers` includes this one."""
        own = with_settings(executor.vllm_config, self._settings)
        config = config_of(own)
        workers = executor.collective_rpc(_workers.describe, args=(revision_of(own),))
        if layers := [layer for worker in workers for layer in worker.prefix_lm_layers]:
            raise unsupported(f"{layers[0]}, whose keys and values depend on later tokens")
        fixed = Digest.join(worker.fixed for worker in workers)
        if any(tier is not self and tier.access_mode.can_read for tier in tiers):
            logger.warning(
                "kvactor cannot tell which weights have computed the chunks of vLLM's other "
                "secondary tiers. So this engine shares no blocks with other engines or with its "
                'next start. To share, remove those tiers or give them "access_mode": "write".'
            )
            fixed = Digest.join([fixed, Digest(secrets.token_hex(16))])
        requests = Requests(own, fixed, Digest.join(worker.weights for worker in workers), logger)

        offloading_config = self._offloading_spec.config
        groups = groups_of(own, kv_cache_config, offloading_config, workers, self.block_size_bytes)
        folder = f"dp{offloading_config.parallel.data_parallel_index}"
        node = Node(rank_config(config, folder), logger)
        copies = Copies(node, config, groups, self._primary_kv_view, logger)
        self._started = _Started(node, groups, requests, copies)
        for group in groups.values():
            node.open(group.spec)
        node.announce()
        return requests

    def on_new_request(self, req_context: ReqContext) -> SecondaryTierRequestContext:
        if self._started is None:
            logger.warning_once("kvactor caches nothing, since no engine has started its tier.")
        if self.requests is None or self.requests.get(req_context.req_id) is None:
            return SecondaryTierRequestContext(receives_stores=False)
        # By default vLLM offers a chunk only when it enters the CPU tier. A prefix that stays there
        # would then never come back to kvactor after an eviction, an outage or a failed save.
        if self.access_mode.can_write:
            return SecondaryTierRequestContext(policy=OffloadPolicy.REQUEST_LEVEL)
        return SecondaryTierRequestContext()

    def on_request_finished(self, req_context: ReqContext) -> None:
        if self.requests is not None:
            self.requests.forget(req_context.req_id)

    def lookup(self, key: OffloadKey, req_context: ReqContext) -> LookupResult:
        started = self._started
        if started is None or (tracked := started.requests.get(req_context.req_id)) is None:
            return LookupResult.MISS
        group = started.groups[get_offload_group_idx(key)]
        cache = started.node.cache(group.spec)
        if cache is None or (lookup := started.requests.lookup_of(tracked)) is None:
            return LookupResult.MISS
        result = lookup.answer(key, group, cache)
        if result is LookupResult.HIT and _LOOKUP_TAKES_ROWS:
            lookup.use_up([key])
        return result

    def submit_load(self, job_metadata: TransferJob) -> None:
        job = job_metadata
        if not _LOOKUP_TAKES_ROWS and not job.materialize():
            # The CPU tier has no room. vLLM knows that, and asks for this to be called a success.
            self._results.append(JobResult(job.job_id, success=True, transfer_bytes=0))
        elif (
            (started := self._started)
            and (tracked := started.requests.get(job.req_context.req_id))
            and (lookup := started.requests.lookup_of(tracked))
        ):
            lookup.use_up(job.keys)
            started.copies.load(job, tracked.request, lookup.salt)
        else:
            self._results.append(JobResult(job.job_id, success=False))

    def submit_store(self, job_metadata: TransferJob) -> None:
        job = job_metadata
        if (
            (started := self._started)
            and (tracked := started.requests.get(job.req_context.req_id))
            and (salt := started.requests.store_salt(tracked))
        ):
            started.copies.store(job, tracked.request, salt)
        else:
            # vLLM would take a failure for a sign that the tier is overloaded.
            self._results.append(JobResult(job.job_id, success=True, transfer_bytes=0))

    def get_finished_jobs(self) -> list[JobResult]:
        results, self._results = self._results, []
        if self._started is not None:
            results += self._started.copies.take_results()
        self._has_new_results |= bool(results)
        return results

    def drain_jobs(self) -> None:
        if self._started is not None:
            self._started.copies.wait()

    def shutdown(self) -> None:
        """vLLM unmaps its memory afterwards, so this also lets go of the view of it."""
        self.drain_jobs()
        started, self._started = self._started, None
        if started is not None:
            self._results += started.copies.take_results()
            started.node.close()

    @classmethod
    def build_metric_definitions(cls, extra_config: dict[str, Any]) -> dict[str, Any]:
        return _metrics.definitions()

    def get_stats(self) -> Any:
        """vLLM asks in each step, so this reads kvactor's statistics only after a job has ended."""
        has_news, self._has_new_results = self._has_new_results, False
        runtime = self._started.node.runtime if has_news and self._started else None
        return None if runtime is None else self._sources.take(runtime)
