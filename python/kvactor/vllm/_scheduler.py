"""The scheduler's half: it finds prefixes, plans each step, and holds the blocks being saved."""

import itertools
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm.config import VllmConfig
from vllm.logger import init_logger

from .. import Cache, Runtime
from .._engine import open_cache, start_scheduler
from ._groups import Group, groups_of
from ._lookup import Lookup
from ._messages import NO_PAGE, Chain, Greeting, Job, Plan, SavesDone
from ._settings import config_of, hashes_media, unsupported

logger = init_logger("vllm.kvactor")

# For all the matches of a step. One that takes longer is asked about again in a later step.
_PATIENCE_S = 0.002


@dataclass
class _Run:
    """A request from its admission until it is preempted or finished."""

    request: Any
    preemptions: int
    has_loaded: bool = False
    saved_tokens: int = 0
    may_save: bool = True


@dataclass
class _Hold:
    blocks: list[Any]
    workers_left: int


class Planner:
    def __init__(self, vllm_config: VllmConfig, kv_cache_config: Any) -> None:
        self._config = config_of(vllm_config)
        self._transfer = vllm_config.kv_transfer_config
        self._kv_cache_config = kv_cache_config
        self._hashes_media = hashes_media(vllm_config)
        self._runtime: Runtime | None = None
        self._caches: list[tuple[Group, Cache]] = []
        self._workers = 0
        self._salt = 0
        self._patience_s = _PATIENCE_S
        self._lookups: dict[str, Lookup] = {}
        self._runs: dict[str, _Run] = {}
        self._loads: list[Job] = []
        self._holds: dict[int, _Hold] = {}
        self._numbers = itertools.count()

    def bind(self, kv_cache_manager: Any) -> None:
        self._pool = kv_cache_manager.block_pool
        self._groups = groups_of(self._kv_cache_config, kv_cache_manager)
        self._alignment: int = kv_cache_manager.coordinator.scheduler_block_size

    def meet(self, greetings: Mapping[tuple[int, int], Greeting]) -> None:
        """By pipeline stage and tensor rank. vLLM repeats it after a sleep."""
        if self._runtime is not None:
            return
        hosts = {greeting.host for greeting in greetings.values()}
        if len(hosts) > 1 and not self._config["cluster"].keys() & {"leader", "etcd"}:
            raise unsupported("workers on several hosts without cluster.leader or cluster.etcd")
        for (stage, rank), greeting in greetings.items():
            if greeting.specs != greetings[stage, 0].specs:
                raise unsupported(f"ranks 0 and {rank}, whose weights, GPUs or KV tensors differ")
        self._runtime = start_scheduler(self._config)
        self._workers = len(greetings)
        self._caches = [
            (self._groups[number], open_cache(self._runtime, spec))
            for (_, rank), greeting in greetings.items()
            for number, spec in greeting.specs.items()
            if rank == 0
        ]

    def match(self, request: Any, have_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if that is not known yet."""
        # Whatever made a load fail may do so again, so the request then computes.
        run = self._current_run(request)
        if not self.may_load(request) or (run is not None and run.has_loaded):
            return 0
        # vLLM needs a token to compute.
        most = min(request.num_tokens - 1, self._hashed_tokens(request))
        span = range(have_tokens, most + 1, self._alignment)
        if len(span) < 2 or have_tokens % self._alignment != 0:
            return 0
        lookup = self._lookups.get(request.request_id)
        if lookup is None or lookup.span != span or lookup.is_stale():
            lookup = Lookup(self._caches, request, span, self._salt)
            self._lookups[request.request_id] = lookup
        began = time.monotonic()
        tokens = lookup.tokens(max(self._patience_s, 0))
        self._patience_s -= time.monotonic() - began
        return None if tokens is None else tokens - have_tokens

    def may_load(self, request: Any) -> bool:
        parameters = request.sampling_params or request.pooling_params
        wants_all_computed = parameters.skip_reading_prefix_cache or getattr(
            request, "skip_reading_external_kv", False
        )
        return self._serves(request) and self._transfer.is_kv_consumer and not wants_all_computed

    def admit(self, request: Any, blocks: Any, external_tokens: int) -> None:
        lookup = self._lookups.pop(request.request_id, None)
        run = self._current_run(request) or _Run(request, request.num_preemptions)
        self._runs[request.request_id] = run
        if external_tokens == 0:
            return
        assert lookup is not None
        run.has_loaded = True
        have_tokens, tokens = lookup.span.start, lookup.span.start + external_tokens
        chains = [
            self._chain(group, request, tokens, group.needs(have_tokens, tokens), blocks.blocks)
            for group in self._groups
        ]
        in_part = len(chains) == 1 and self._groups[0].is_full
        self._loads.append(Job(next(self._numbers), request.request_id, chains, in_part))

    def plan(self, step: Any) -> Plan:
        plan = Plan(loads=self._loads)
        self._loads = []
        self._patience_s = _PATIENCE_S
        states = step.kv_connector_block_state.boundary_state_offloads
        for request_id in step.num_scheduled_tokens.keys() | states.keys():
            run = self._runs.get(request_id)
            if run is None or not self._may_save(run):
                continue
            chains = self._computed_chains(run, step.num_scheduled_tokens.get(request_id, 0))
            chains += self._state_chains(run.request, states.get(request_id, ()))
            if chains:
                plan.saves.append(self._hold(Job(next(self._numbers), request_id, chains)))
        return plan

    def release(self, done: SavesDone) -> None:
        for number, workers in done.workers.items():
            hold = self._holds[number]
            hold.workers_left -= workers
            if hold.workers_left == 0:
                # Tails first, which is the order in which vLLM then evicts them.
                self._pool.free_blocks(reversed(self._holds.pop(number).blocks))

    def is_saving(self) -> bool:
        return bool(self._holds)

    def will_free_blocks(self) -> bool:
        return any(block.ref_cnt == 1 for hold in self._holds.values() for block in hold.blocks)

    def forget(self, request: Any) -> None:
        self._lookups.pop(request.request_id, None)
        self._runs.pop(request.request_id, None)

    def reset(self) -> bool:
        """The weights may no longer be the checkpoint's, so later keys are this engine's alone.

        That also keeps out of reach whatever a worker is still saving, or a node has missed.
        """
        self._salt = secrets.randbits(128)
        self._lookups.clear()
        for run in self._runs.values():
            run.may_save = False
        for reset in [cache.reset() for _, cache in self._caches]:
            if not (status := reset.status()):
                logger.warning("kvactor: old blocks still take up room: %s", status.message)
        return True

    def close(self) -> None:
        if self._runtime is not None:
            self._runtime.close()

    def _serves(self, request: Any) -> bool:
        if request.mm_features and not self._hashes_media:
            return False
        # The hashes of a request whose input is streamed may name tokens that it has discarded.
        return bool(self._caches) and not request.resumable

    def _may_save(self, run: _Run) -> bool:
        is_current = run.preemptions == run.request.num_preemptions
        is_producer = self._transfer.is_kv_producer
        return run.may_save and is_current and is_producer and self._serves(run.request)

    def _current_run(self, request: Any) -> _Run | None:
        run = self._runs.get(request.request_id)
        return run if run is not None and run.preemptions == request.num_preemptions else None

    def _hashed_tokens(self, request: Any) -> int:
        return len(request.block_hashes) * int(self._pool.hash_block_size)

    def _computed_chains(self, run: _Run, scheduled_tokens: int) -> list[Chain]:
        """The prompt's blocks that will be whole after this step."""
        request = run.request
        prompt = min(request.num_prompt_tokens, self._hashed_tokens(request))
        computed = request.num_computed_tokens + scheduled_tokens
        before, tokens = run.saved_tokens, min(computed, prompt)
        if scheduled_tokens == 0 or tokens <= before:
            return []
        run.saved_tokens = computed
        tables = [group.manager.req_to_blocks[request.request_id] for group in self._groups]
        chains = []
        for group in self._groups:
            # Eviction learns from one save for each request. But vLLM frees the blocks that leave a
            # window, so those cannot wait for the prompt's end.
            if not group.is_recurrent and (tokens == prompt or not group.is_full):
                first = 0 if group.is_full else before // group.block_tokens
                blocks = range(first, tokens // group.block_tokens)
                if blocks:
                    chains.append(self._chain(group, request, tokens, blocks, tables))
        return chains

    def _state_chains(self, request: Any, states: Any) -> list[Chain]:
        chains = []
        for number, block_id, tokens in states:
            group = self._groups[number]
            if tokens % self._alignment == 0 and tokens <= request.num_prompt_tokens:
                keys = group.keys(request.block_hashes, tokens, self._salt)
                if len(keys) * group.block_tokens == tokens:
                    chains.append(Chain(number, keys, [NO_PAGE] * (len(keys) - 1) + [block_id]))
        return chains

    def _chain(self, group: Group, request: Any, tokens: int, wanted: range, tables: Any) -> Chain:
        table = tables[group.number][wanted.start : wanted.stop]
        pages = [NO_PAGE if block.is_null else block.block_id for block in table]
        keys = group.keys(request.block_hashes, tokens, self._salt)
        return Chain(group.number, keys, [NO_PAGE] * wanted.start + pages)

    def _hold(self, job: Job) -> Job:
        """Whatever becomes of the request, vLLM must not reuse its blocks while they are read."""
        pages = (page for chain in job.chains for page in chain.pages if page != NO_PAGE)
        blocks = [self._pool.blocks[page] for page in pages]
        self._pool.touch(blocks)
        self._holds[job.number] = _Hold(blocks, self._workers)
        return job
