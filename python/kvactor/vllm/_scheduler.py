"""The scheduler's half: it follows each request, and plans the loads and saves of each step."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vllm.config import VllmConfig
from vllm.logger import init_logger

from .._identity.model import Digest
from . import _hand_off
from ._announcer import Announcer
from ._caches import Caches
from ._chains import Chains
from ._finder import Finder
from ._groups import Group, Kind, groups_of
from ._hand_off import HandOffs
from ._hints import hints_of
from ._holds import Holds
from ._messages import Handshake, Load, Plan, Save
from ._run import Run
from ._saves import SavePlanner
from ._served import ServedModel
from ._settings import config_of, hashes_media, settings_of
from ._warnings import RareWarning
from ._worker import finish_saves

logger = init_logger("vllm.kvactor")

_NOTHING = Plan()


class Planner:
    """It does nothing until `set_handshakes` has made its parts."""

    def __init__(self, vllm_config: VllmConfig, kv_cache_config: Any) -> None:
        self._vllm_config = vllm_config
        self._config = config_of(vllm_config)
        self._settings = settings_of(vllm_config.kv_transfer_config)
        self._is_producer = vllm_config.kv_transfer_config.is_kv_producer
        self._is_consumer = vllm_config.kv_transfer_config.is_kv_consumer
        self._kv_cache_config = kv_cache_config
        self._hashes_media = hashes_media(vllm_config)
        self.model: ServedModel | None = None
        """None until the workers' handshakes have arrived."""
        self.announcer: Announcer | None = None
        """None unless vLLM publishes KV events."""
        self._scheduler: Any = None
        self._is_only_connector = True
        self._start_following: Callable[[ServedModel], None] = lambda _: None
        self._local_hits: dict[str, int] = {}
        """For each waiting request that may have hit vLLM's own cache: the tokens of that hit."""
        self._admissions: dict[str, tuple[int, bool]] = {}
        """For each admitted request: how often it had been preempted, and whether it has loaded."""
        self._runs: dict[str, Run] = {}
        self._loads: list[Load] = []
        self._numbers = itertools.count()
        self._warn_of_hint = RareWarning(logger)

    # The start.

    def bind(self, kv_cache_manager: Any) -> None:
        self._pool = kv_cache_manager.block_pool
        self._groups = groups_of(self._kv_cache_config, kv_cache_manager)
        self._alignment: int = kv_cache_manager.coordinator.scheduler_block_size
        # vLLM rounds such a hit down before it tells a connector.
        self._may_hit_part_of_a_block = self._pool.hash_block_size < self._alignment

    def follow(self, read_state: Callable[[], object] | None) -> None:
        """Called before the handshakes, by an engine that from then on reports each update."""
        self._start_following = lambda model: model.follow(read_state)

    def attach(self, scheduler: Any, *, is_only_connector: bool) -> None:
        """Called at the start, before or after the handshakes."""
        self._scheduler = scheduler
        self._is_only_connector = is_only_connector
        events = self._vllm_config.kv_events_config
        is_wanted = events and events.enable_kv_cache_events and self._settings.announced_tokens
        # A router gains nothing from blocks that this engine would never load.
        if is_wanted and self._is_consumer and self.model is not None and self.announcer is None:
            most_tokens = self._settings.announced_tokens
            self.announcer = Announcer(scheduler, self._caches, self.model, most_tokens, logger)

    def set_handshakes(self, handshakes: Mapping[tuple[int, int], Handshake]) -> None:
        """Takes handshakes by pipeline stage and tensor rank. vLLM repeats this after a sleep."""
        if self.model is not None:
            return
        config, groups, hash_tokens = self._vllm_config, self._groups, self._pool.hash_block_size
        self._caches = Caches(self._config, groups, handshakes, logger)
        in_order = [handshakes[place] for place in sorted(handshakes)]
        model = ServedModel(
            config,
            Digest.join(handshake.fixed for handshake in in_order),
            Digest.join(handshake.weights for handshake in in_order),
            logger,
            self._vllm_holds_blocks,
        )
        serves_all = len(groups) == len(self._kv_cache_config.kv_cache_groups)
        self._hand_offs = HandOffs(
            self._caches.deployment,
            self._settings.hand_off_timeout,
            hash_tokens,
            lookahead_tokens=getattr(self._pool, "num_hash_lookahead_tokens", 0),
            has_tails=serves_all and all(each.has_a_row_for_each_token for each in in_order),
            log=logger,
        )
        is_only_group = serves_all and len(groups) == 1
        self.finder = Finder(
            groups, self._caches, model, self._hand_offs, self._alignment, is_only_group
        )
        self._copiers = {handshake.name for handshake in in_order}
        self.holds = Holds(self._pool, len(handshakes))
        chains = Chains(
            groups, self._alignment, config.cache_config.prefix_cache_retention_interval
        )
        drafts = getattr(config.speculative_config, "num_speculative_tokens", 0) or 0
        self._saves = SavePlanner(groups, chains, hash_tokens, 1 + drafts, self._may_save)
        self.model = model
        self._start_following(model)
        if self._scheduler is not None:
            self.attach(self._scheduler, is_only_connector=self._is_only_connector)

    # A request's way.

    def match(self, request: Any, have_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if that is not known yet."""
        if self.model is None:
            return 0
        self.model.look_for_writes(is_idle=not self._admissions and not self.finder.lookups)
        if have_tokens > 0 or self._may_hit_part_of_a_block:
            self._local_hits[request.request_id] = have_tokens
        # Whatever made a load fail may do so again, so the request then computes.
        has_loaded = self._admissions.get(request.request_id) == (request.num_preemptions, True)
        if has_loaded or not self.may_load(request):
            return 0
        if self.holds.is_saving_answer_in(request, have_tokens):
            return None
        return self.finder.match(request, have_tokens)

    def may_load(self, request: Any) -> bool:
        parameters = request.sampling_params or request.pooling_params
        wants_all_computed = parameters.skip_reading_prefix_cache or getattr(
            request, "skip_reading_external_kv", False
        )
        return self._serves(request) and self._is_consumer and not wants_all_computed

    def admit(self, request: Any, external_tokens: int) -> None:
        if self.model is None:
            return
        name, preemptions = request.request_id, request.num_preemptions
        lookup = self.finder.lookups.pop(name, None)
        if self._admissions.get(name, (None,))[0] != preemptions:
            self._admissions[name] = preemptions, False
            self._start_run(request, self.model)
            if (run := self._runs.get(name)) and lookup and lookup.salt.value == run.salt.value:
                run.known_keys = {group: list(keys) for group, keys in lookup.keys.items()}
            if run and not self._is_only_connector:
                run.own_tokens = self._local_hits.get(name, 0) + external_tokens
        # Blocks computed on top of stale ones match neither the old weights nor the new.
        has_local_hit = self._local_hits.pop(name, None) is not None
        if has_local_hit and self.model.may_hit_stale_blocks(request):
            self._end_run(name)
        if external_tokens > 0:
            assert lookup is not None
            self._admissions[name] = preemptions, True
            self._loads.append(load := self.finder.load(request, lookup, external_tokens))
            if self.announcer is not None:
                self.announcer.note(request, lookup.salt, self._whole_keys(lookup.keys, load))
        elif (run := self._runs.get(name)) is not None and self._is_producer:
            self._saves.follow(run)

    def plan(self, step: Any) -> Plan:
        if self.model is None:
            return _NOTHING
        self.finder.start_step()
        for run, save in self._saves.plan(step, self._runs.get):
            self._hold(run, save)
        saves = self.holds.take_unsent()
        if not saves and not self._loads:
            return _NOTHING
        loads, self._loads = self._loads, []
        return Plan(loads, saves)

    def finish(self, request: Any, *, has_failed: bool) -> dict[str, Any] | None:
        """Called before vLLM frees the request's blocks. Gives the parameters of its answer."""
        if self.model is None:
            return None
        name, parameters = request.request_id, None
        received = self._hand_offs.promises.pop(name, None)
        if (run := self._runs.get(name)) is not None and not has_failed:
            for _, save in self._saves.finish(run):
                self._hold(run, save)
            if run.hands_off and run.has_saved_prompt:
                promise = self._hand_offs.promise(run.salt, self._promised_tokens(run))
                run.hints.retains[promise.lease] = _hand_off.RETENTION_S
                parameters = promise.parameters()
            if received is not None:
                run.hints.releases.add(received.lease)
                run.tail = self._hand_offs.tail(request, run.salt)
            if run.hints.retains or run.hints.releases:
                self.holds.after_saves(name, functools.partial(self._change_leases, run))
        self._end_run(name)
        self.finder.lookups.pop(name, None)
        self._admissions.pop(name, None)
        self._local_hits.pop(name, None)
        return parameters

    # The engine as a whole.

    def is_saving(self) -> bool:
        return self.model is not None and bool(self.holds)

    def finish_saves(self, executor: Any) -> None:
        """Waits for every save, and gives their blocks back to vLLM, without a step."""
        if self.is_saving():
            executor.collective_rpc(finish_saves, args=(self._copiers, self.holds.take_unsent()))
            self.holds.release_all()

    def reset(self) -> None:
        """Drops nothing: this engine cannot hit blocks of old weights, and others may use them."""
        if self.model is not None:
            self.model.connector_was_reset()

    def close(self) -> None:
        if self.announcer is not None:
            self.announcer.close()
        if self.model is not None:
            self._caches.close()

    def _start_run(self, request: Any, model: ServedModel) -> None:
        self._end_run(request.request_id)
        if not self._serves(request) or (salt := model.salt(request)) is None:
            return
        hints = hints_of(request, self._warn_of_hint)
        run = Run(request, next(self._numbers), request.num_preemptions, salt, hints)
        # vLLM fails if two connectors answer a prefill request with the same parameters.
        if self._is_only_connector and self._is_producer and _hand_off.is_asked_for(request):
            run.hands_off, run.tail = True, self._hand_offs.tail(request, salt)
        self._runs[request.request_id] = run

    def _end_run(self, request_id: str) -> None:
        if (run := self._runs.pop(request_id, None)) is not None:
            run.is_over = True

    def _hold(self, run: Run, save: Save) -> None:
        self.holds.add(save, run.request)
        if self.announcer is not None and (save.is_prompt or save.is_last):
            keys = self._whole_keys(run.known_keys, save)
            note = functools.partial(self.announcer.note, run.request, run.salt, keys)
            self.holds.after_saves(save.request_id, note)

    def _change_leases(self, run: Run) -> None:
        tokens, tail = run.request.num_tokens, [run.tail.key] if run.tail else []
        keys = {each: run.keys(each, tokens // each.block_tokens) + tail for each in self._groups}
        self._caches.change_leases(keys, run.hints.releases, run.hints.retains)

    def _whole_keys(
        self, known: Mapping[Group, Sequence[int]], job: Load | Save
    ) -> dict[Group, Sequence[int]]:
        lengths = {chain.group: len(chain.keys) for chain in job.chains}
        return {group: keys[: lengths.get(group.number, 0)] for group, keys in known.items()}

    def _promised_tokens(self, run: Run) -> int:
        if run.tail is not None:
            return run.tail.tokens
        states = [
            run.saved_blocks.get(group, 0) * group.block_tokens
            for group in self._groups
            if group.kind is Kind.RECURRENT
        ]
        tokens = min([self._hand_offs.reusable_tokens(run.request), *states])
        return tokens - tokens % self._alignment

    def _vllm_holds_blocks(self) -> bool:
        return any(
            block.block_hash is not None or block.ref_cnt
            for block in self._pool.blocks
            if not block.is_null
        )

    def _serves(self, request: Any) -> bool:
        if request.mm_features and not self._hashes_media:
            return False
        # The hashes of a request whose input is streamed may name tokens that it has discarded.
        return self.model is not None and not request.resumable

    def _may_save(self, run: Run) -> bool:
        assert self.model is not None
        is_current = run.is_running() and self.model.is_current(run.salt)
        return is_current and self._is_producer and self._serves(run.request)
