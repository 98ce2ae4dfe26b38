"""Finds how much of a waiting request can be loaded, and plans that load."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .. import Tier
from ._caches import Caches
from ._chains import pages_of
from ._groups import Group, Kind
from ._hand_off import HandOffs
from ._lookup import Lookup
from ._messages import NO_PAGE, Chain, Load
from ._served import ServedModel

# How long a step waits for all its matches together. A slower match is polled in a later step.
_MATCH_WAIT_S = 0.002

# By tier, the values of vLLM's `CacheHitSource`, which has none of its own for a store.
_SOURCES = {Tier.MEMORY: "host", Tier.DISK: "disk", Tier.PEER: "p2p"}
_UNKNOWN_SOURCE = "external_unspecified"


class Finder:
    def __init__(
        self,
        groups: Sequence[Group],
        caches: Caches,
        model: ServedModel,
        hand_offs: HandOffs,
        alignment: int,
        is_only_group: bool,
    ) -> None:
        """`is_only_group` says that vLLM has no other cache group than the one that is given."""
        self._groups = groups
        self._caches = caches
        self._model = model
        self._hand_offs = hand_offs
        self._alignment = alignment
        self._may_fail_in_part = is_only_group and groups[0].kind is Kind.FULL
        self._hash_tokens = groups[0].block_tokens // groups[0].hashes_per_block
        self._wait_left_s = _MATCH_WAIT_S
        self.lookups: dict[str, Lookup] = {}
        self._last_load: Load | None = None

    def start_step(self) -> None:
        self._wait_left_s = _MATCH_WAIT_S

    def match(self, request: Any, have_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None if that is not known yet."""
        # vLLM needs a token to compute.
        most = min(request.num_tokens - 1, len(request.block_hashes) * self._hash_tokens)
        span = range(have_tokens, most + 1, self._alignment)
        if not span or have_tokens % self._alignment != 0:
            return 0
        if (lookup := self._look_up(request, span)) is None:
            return 0
        began = time.monotonic()
        found = lookup.found(max(self._wait_left_s, 0))
        self._wait_left_s -= time.monotonic() - began
        if found is None:
            return None
        pause_s = self._hand_offs.pause_s(request, lookup.salt, found.tokens, lookup.most_tokens)
        if pause_s is not None:
            lookup.lifetime_s = pause_s
            return None
        if found.full_tokens > max(found.tokens, request.shared_prefix_boundary):
            # An earlier prompt parts from this one here. vLLM then keeps the recurrent state at
            # this place, and that state and the windows are saved for the next such prompt.
            request.shared_prefix_boundary = found.full_tokens
        return found.tokens - have_tokens

    def load(self, request: Any, lookup: Lookup, external_tokens: int) -> Load:
        have_tokens, tokens = lookup.span.start, lookup.span.start + external_tokens
        chains = []
        for group in self._groups:
            if group.kind is Kind.DRAFT_WINDOW:
                # vLLM would take the blocks that the drafter never reads for loaded ones.
                group.manager.remove_skipped_blocks(request.request_id, request.num_tokens)
            needed = group.needs(request, have_tokens, tokens)
            pages = pages_of(group.table(request)[needed.start : needed.stop])
            keys = lookup.keys_up_to(group, tokens)
            chains.append(Chain(group.number, keys, [NO_PAGE] * needed.start + pages))
        self._last_load = Load(request.request_id, chains, self._may_fail_in_part)
        return self._last_load

    def sources(self, request: Any, tokens: int) -> dict[str, int]:
        """Shares the tokens of the load that was just planned among the tiers of its blocks."""
        tiers: Counter[int] = Counter()
        load = self._last_load
        if load is not None and load.request_id == request.request_id:
            group, chain = max(
                zip(self._groups, load.chains, strict=True), key=lambda pair: pair[1].page_count()
            )
            for cache in self._caches.of(group)[:1]:
                inspection = cache.inspect(chain.keys[chain.pages.count(NO_PAGE) :])
                began = time.monotonic()
                if inspection.wait_for(max(self._wait_left_s, 0)):
                    tiers.update(inspection.wait(check=False).block_tiers)
                self._wait_left_s -= time.monotonic() - began
        shares: Counter[str] = Counter()
        tokens_left, blocks_left = tokens, tiers.total()
        for tier, blocks in sorted(tiers.items()):
            share = tokens_left * blocks // blocks_left
            shares[_SOURCES.get(Tier(tier), _UNKNOWN_SOURCE)] += share
            tokens_left, blocks_left = tokens_left - share, blocks_left - blocks
        shares[_UNKNOWN_SOURCE] += tokens_left
        return dict(+shares)

    def _look_up(self, request: Any, span: range) -> Lookup | None:
        lookup = self.lookups.pop(request.request_id, None)
        is_fresh = lookup is not None and lookup.span == span and not lookup.is_stale()
        if lookup is None or not is_fresh or not self._model.is_current(lookup.salt):
            if not (caches := self._caches.all()) or (salt := self._model.salt(request)) is None:
                return None
            tail = self._hand_offs.tail_to_load(request, salt, span)
            if len(span) < 2 and tail is None:
                return None
            lookup = Lookup(caches, request, span, salt, tail)
        self.lookups[request.request_id] = lookup
        return lookup
