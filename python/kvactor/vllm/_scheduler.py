"""The scheduler's half: it finds prefixes, plans each step, and holds the blocks being saved."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vllm.config import VllmConfig
from vllm.logger import init_logger

from .. import CacheSpec
from .._engine import scheduler_config
from .._identity.model import Digest
from .._node import Node
from ._groups import Group, groups_of
from ._lookup import Lookup
from ._messages import NO_PAGE, Chain, Handshake, Job, Plan, SavesDone
from ._served import Salt, ServedModel
from ._settings import config_of, hashes_media, unsupported

logger = init_logger("vllm.kvactor")

# How long a step waits for all its matches together. A slower match is polled in a later step.
_MATCH_WAIT_S = 0.002


@dataclass
class _Run:
    """A request from its admission until it is preempted or finished."""

    request: Any
    preemptions: int
    salt: Salt | None
    """None if its blocks are not cached."""
    has_loaded: bool = False
    saved_tokens: int = 0


@dataclass
class _Hold:
    blocks: list[Any]
    workers_left: int


class Planner:
    def __init__(self, vllm_config: VllmConfig, kv_cache_config: Any) -> None:
        self._vllm_config = vllm_config
        self._config = config_of(vllm_config)
        self._transfer = vllm_config.kv_transfer_config
        self._kv_cache_config = kv_cache_config
        self._hashes_media = hashes_media(vllm_config)
        self._node: Node | None = None
        self._specs: list[tuple[Group, CacheSpec]] = []
        self._workers = 0
        self.model: ServedModel | None = None
        """None until the workers' handshakes have arrived."""
        self._start_following: Callable[[ServedModel], None] = lambda _: None
        self._has_local_hit: set[str] = set()
        self._wait_left_s = _MATCH_WAIT_S
        self._lookups: dict[str, Lookup] = {}
        self._runs: dict[str, _Run] = {}
        self._loads: list[Job] = []
        self._holds: dict[int, _Hold] = {}
        self._numbers = itertools.count()

    def bind(self, kv_cache_manager: Any) -> None:
        self._pool = kv_cache_manager.block_pool
        self._groups = groups_of(self._kv_cache_config, kv_cache_manager)
        self._alignment: int = kv_cache_manager.coordinator.scheduler_block_size
        # vLLM rounds such a hit down before it tells a connector.
        self._may_hit_part_of_a_block = self._pool.hash_block_size < self._alignment

    def follow(self, read_state: Callable[[], object] | None) -> None:
        """Called before the handshakes, by an engine that from then on reports each update."""
        self._start_following = lambda model: model.follow(read_state)

    def set_handshakes(self, handshakes: Mapping[tuple[int, int], Handshake]) -> None:
        """Takes handshakes by pipeline stage and tensor rank. vLLM repeats this after a sleep."""
        if self._node is not None:
            return
        if not all(isinstance(handshake, Handshake) for handshake in handshakes.values()):
            raise unsupported("a MultiConnector that gives it another connector's handshake")
        hosts = {handshake.host for handshake in handshakes.values()}
        if len(hosts) > 1 and not self._config["cluster"].keys() & {"leader", "etcd"}:
            raise unsupported("workers on several hosts without cluster.leader or cluster.etcd")
        for (stage, rank), handshake in handshakes.items():
            if handshake.specs != handshakes[stage, 0].specs:
                raise unsupported(f"ranks 0 and {rank}, whose settings, GPUs or KV tensors differ")
        self._node = Node(scheduler_config(self._config), logger)
        self._workers = len(handshakes)
        self._specs = [
            (self._groups[number], spec)
            for (_, rank), handshake in handshakes.items()
            for number, spec in handshake.specs.items()
            if rank == 0
        ]
        for _, spec in self._specs:
            self._node.open(spec)
        in_order = [handshakes[place] for place in sorted(handshakes)]
        self.model = ServedModel(
            self._vllm_config,
            Digest.join(handshake.fixed for handshake in in_order),
            Digest.join(handshake.weights for handshake in in_order),
            logger,
            self._vllm_holds_blocks,
        )
        self._start_following(self.model)

    def match(self, request: Any, have_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if that is not known yet."""
        if self.model is None:
            return 0
        self.model.look_for_writes(is_idle=not self._runs and not self._lookups)
        if have_tokens > 0 or self._may_hit_part_of_a_block:
            self._has_local_hit.add(request.request_id)
        # Whatever made a load fail may do so again, so the request then computes.
        run = self._current_run(request)
        if not self.may_load(request) or (run is not None and run.has_loaded):
            return 0
        # vLLM needs a token to compute.
        most = min(request.num_tokens - 1, self._hashed_tokens(request))
        span = range(have_tokens, most + 1, self._alignment)
        if len(span) < 2 or have_tokens % self._alignment != 0:
            return 0
        if (lookup := self._look_up(request, span)) is None:
            return 0
        began = time.monotonic()
        tokens = lookup.tokens(max(self._wait_left_s, 0))
        self._wait_left_s -= time.monotonic() - began
        return None if tokens is None else tokens - have_tokens

    def may_load(self, request: Any) -> bool:
        parameters = request.sampling_params or request.pooling_params
        wants_all_computed = parameters.skip_reading_prefix_cache or getattr(
            request, "skip_reading_external_kv", False
        )
        return self._serves(request) and self._transfer.is_kv_consumer and not wants_all_computed

    def admit(self, request: Any, blocks: Any, external_tokens: int) -> None:
        lookup = self._lookups.pop(request.request_id, None)
        if (run := self._current_run(request)) is None:
            salt = self.model.salt(request) if self.model and self._serves(request) else None
            run = self._runs[request.request_id] = _Run(request, request.num_preemptions, salt)
        if request.request_id in self._has_local_hit:
            self._has_local_hit.remove(request.request_id)
            # Blocks computed on top of stale ones match neither the old weights nor the new.
            if self.model and self.model.may_hit_stale_blocks(request):
                run.salt = None
        if external_tokens == 0:
            return
        assert lookup is not None
        run.has_loaded = True
        have_tokens, tokens = lookup.span.start, lookup.span.start + external_tokens
        chains = []
        for group in self._groups:
            keys = group.keys(request, tokens, lookup.salt)
            chains.append(_chain(group, keys, group.needs(have_tokens, tokens), blocks.blocks))
        in_part = len(chains) == 1 and self._groups[0].is_full
        self._loads.append(Job(next(self._numbers), request.request_id, chains, in_part))

    def plan(self, step: Any) -> Plan:
        plan = Plan(loads=self._loads)
        self._loads = []
        self._wait_left_s = _MATCH_WAIT_S
        states = step.kv_connector_block_state.boundary_state_offloads
        for request_id in step.num_scheduled_tokens.keys() | states.keys():
            run = self._runs.get(request_id)
            if run is None or run.salt is None or not self._may_save(run, run.salt):
                continue
            scheduled_tokens = step.num_scheduled_tokens.get(request_id, 0)
            chains = self._computed_chains(run, run.salt, scheduled_tokens)
            chains += self._state_chains(run.request, run.salt, states.get(request_id, ()))
            if chains:
                job = Job(next(self._numbers), request_id, chains)
                if (adapter := run.salt.adapter) and not adapter.is_resident:
                    job.adapter = adapter.files
                plan.saves.append(self._hold(job))
        return plan

    def release(self, done: SavesDone) -> None:
        for number, workers in done.workers.items():
            if (hold := self._holds.get(number)) is None:
                continue  # `release_all` came first.
            hold.workers_left -= workers
            if hold.workers_left == 0:
                # Tails first, which is the order in which vLLM then evicts them.
                self._pool.free_blocks(reversed(self._holds.pop(number).blocks))

    def release_all(self) -> None:
        """The workers have finished every save, and may not have said so yet."""
        while self._holds:
            self._pool.free_blocks(reversed(self._holds.popitem()[1].blocks))

    def is_saving(self) -> bool:
        return bool(self._holds)

    def will_free_blocks(self) -> bool:
        return any(block.ref_cnt == 1 for hold in self._holds.values() for block in hold.blocks)

    def forget(self, request: Any) -> None:
        self._lookups.pop(request.request_id, None)
        self._runs.pop(request.request_id, None)
        self._has_local_hit.discard(request.request_id)

    def reset(self) -> None:
        """Drops nothing: this engine cannot hit blocks of old weights, and others may use them."""
        if self.model is not None:
            self.model.connector_was_reset()

    def close(self) -> None:
        if self._node is not None:
            self._node.close()

    def _vllm_holds_blocks(self) -> bool:
        return any(
            block.block_hash is not None or block.ref_cnt
            for block in self._pool.blocks
            if not block.is_null
        )

    def _look_up(self, request: Any, span: range) -> Lookup | None:
        assert self.model is not None
        assert self._node is not None
        lookup = self._lookups.get(request.request_id)
        is_fresh = lookup is not None and lookup.span == span and not lookup.is_stale()
        if lookup is not None and is_fresh and self.model.is_current(lookup.salt):
            return lookup
        self._lookups.pop(request.request_id, None)
        caches = [
            (group, cache) for group, spec in self._specs if (cache := self._node.cache(spec))
        ]
        if len(caches) < len(self._specs) or (salt := self.model.salt(request)) is None:
            return None
        lookup = self._lookups[request.request_id] = Lookup(caches, request, span, salt)
        return lookup

    def _serves(self, request: Any) -> bool:
        if request.mm_features and not self._hashes_media:
            return False
        # The hashes of a request whose input is streamed may name tokens that it has discarded.
        return bool(self._specs) and not request.resumable

    def _may_save(self, run: _Run, salt: Salt) -> bool:
        assert self.model is not None
        is_current = run.preemptions == run.request.num_preemptions and self.model.is_current(salt)
        return is_current and self._transfer.is_kv_producer and self._serves(run.request)

    def _current_run(self, request: Any) -> _Run | None:
        run = self._runs.get(request.request_id)
        return run if run is not None and run.preemptions == request.num_preemptions else None

    def _hashed_tokens(self, request: Any) -> int:
        return len(request.block_hashes) * int(self._pool.hash_block_size)

    def _computed_chains(self, run: _Run, salt: Salt, scheduled_tokens: int) -> list[Chain]:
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
                    chains.append(_chain(group, group.keys(request, tokens, salt), blocks, tables))
        return chains

    def _state_chains(self, request: Any, salt: Salt, states: Any) -> list[Chain]:
        chains = []
        for number, block_id, tokens in states:
            group = self._groups[number]
            if tokens % self._alignment == 0 and tokens <= request.num_prompt_tokens:
                keys = group.keys(request, tokens, salt)
                if len(keys) * group.block_tokens == tokens:
                    chains.append(Chain(number, keys, [NO_PAGE] * (len(keys) - 1) + [block_id]))
        return chains

    def _hold(self, job: Job) -> Job:
        """Whatever becomes of the request, vLLM must not reuse its blocks while they are read."""
        pages = (page for chain in job.chains for page in chain.pages if page != NO_PAGE)
        blocks = [self._pool.blocks[page] for page in pages]
        self._pool.touch(blocks)
        self._holds[job.number] = _Hold(blocks, self._workers)
        return job


def _chain(group: Group, keys: list[int], wanted: range, tables: Any) -> Chain:
    table = tables[group.number][wanted.start : wanted.stop]
    pages = [NO_PAGE if block.is_null else block.block_id for block in table]
    return Chain(group.number, keys, [NO_PAGE] * wanted.start + pages)
