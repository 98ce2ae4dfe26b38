"""The bounded table of blocks that an engine has announced to routers, and the events for them."""

import itertools
import time
from array import array
from collections import OrderedDict, deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm.distributed.kv_events import BlockRemoved, BlockStored
from vllm.v1.core import kv_cache_utils

from .. import Tier
from ._groups import Group
from ._served import Salt

MOST_STRETCH_BLOCKS = 1024

# Blocks that are gone are looked for this long, since a keeper may come back with its disk.
_ABSENCE_S = 120.0
# Each withdrawal is sent once more after this time, for a router that was not connected.
_REPEAT_S = 10.0
_MOST_DROPPED = 16_384

# By tier. Routers have no medium for another host, and drop events that are marked as remote.
_MEDIA: dict[int, str] = {
    Tier.MEMORY: "CPU",
    Tier.DISK: "STORAGE",
    Tier.PEER: "STORAGE",
    Tier.STORE: "STORAGE",
}


def names_of(keys: Sequence[int], salt: Salt) -> list[int]:
    """Routers know a block by its hash alone, whichever weights have computed it."""
    return [key ^ salt.value for key in keys]


@dataclass(eq=False, slots=True)
class Stretch:
    """Consecutive blocks of one chain, with all that it takes to announce them again."""

    group: Group
    salt: Salt
    first: int
    """The position of its first block in the chain."""
    keys: Sequence[int]
    hashes: list[Any]
    """The block before the stretch, and then one for each block."""
    tokens: "array[int]"
    """With those that the last hash looks ahead to."""
    lookahead_tokens: int
    extra_keys: list[Any] | None
    lora: tuple[int, str] | tuple[None, None]
    kind: tuple[str, int | None]
    tiers: bytes
    """Where the routers believe each block to be."""
    last_seen_s: float = field(default_factory=time.monotonic)
    withdrawals: list[tuple[float, int, int, str]] = field(default_factory=list)
    """Those that are to be repeated: when, the first block, the end and the medium."""

    @classmethod
    def of(
        cls, manager: Any, request: Any, group: Group, salt: Salt, first: int, keys: Sequence[int]
    ) -> "Stretch":
        """`keys` are those of the request's blocks from `first` on. `manager` is vLLM's."""
        pool, size, end = manager.block_pool, group.block_tokens, first + len(keys)
        digests = group.hashes(request, range(max(first - 1, 0), end))
        hashes = [None] * (first == 0) + list(map(kv_cache_utils.maybe_convert_block_hash, digests))
        lookahead = getattr(pool, "num_hash_lookahead_tokens", 0)
        tokens = array("i", request.all_token_ids[first * size : end * size + lookahead])
        extras_of = getattr(
            pool, "generate_event_extra_keys", kv_cache_utils.generate_block_hash_extra_keys
        )
        extras, image = [], 0
        for start in range(first * size, end * size, size):
            found, image = extras_of(request, start, start + size, image)
            extras.append(found)
        lora = request.lora_request
        return cls(
            group,
            salt,
            first,
            keys,
            hashes,
            tokens,
            lookahead,
            kv_cache_utils.to_event_extra_keys(extras) if any(extras) else None,
            (lora.adapter_id, lora.name) if lora else (None, None),
            manager.kv_cache_event_metadata[group.number],
            bytes(len(keys)),
        )

    def move_to(self, tiers: bytes) -> list[Any]:
        """Gives the events that tell routers of the change."""
        if tiers == self.tiers:
            return []
        changes = zip(map(_MEDIA.get, self.tiers), map(_MEDIA.get, tiers), strict=True)
        self.tiers = tiers
        removed, stored, first = [], [], 0
        for (before, after), blocks in itertools.groupby(changes):
            end = first + len(list(blocks))
            if before is not None and before != after:
                removed.append(self._removed(self.hashes[end:first:-1], before))
                self.withdrawals.append((time.monotonic() + _REPEAT_S, first, end, before))
            if after not in (None, before):
                stored.append(self._stored(first, end, after))
            first = end
        return [*reversed(removed), *stored]

    def names(self) -> list[int]:
        return names_of(self.keys, self.salt)

    def repeat_withdrawals(self, but_for: Container[int] = ()) -> list[Any]:
        """Gives those that are due, leaving out the blocks at the positions in `but_for`."""
        events = []
        while self.withdrawals and self.withdrawals[0][0] <= time.monotonic():
            _, first, end, medium = self.withdrawals.pop(0)
            gone = [
                self.hashes[at + 1]
                for at in reversed(range(first, end))
                if _MEDIA.get(self.tiers[at]) != medium and at not in but_for
            ]
            if gone:
                events.append(self._removed(gone, medium))
        return events

    def _removed(self, hashes: list[Any], medium: str) -> BlockRemoved:
        return BlockRemoved(hashes, medium, group_idx=self.group.number)

    def _stored(self, first: int, end: int, medium: str | None) -> BlockStored:
        size, ahead = self.group.block_tokens, self.lookahead_tokens
        event = BlockStored(
            block_hashes=self.hashes[first + 1 : end + 1],
            parent_block_hash=self.hashes[first],
            token_ids=self.tokens[first * size : end * size].tolist(),
            block_size=size,
            lora_id=self.lora[0],
            medium=medium,
            lora_name=self.lora[1],
            extra_keys=self.extra_keys and self.extra_keys[first:end],
            group_idx=self.group.number,
            kv_cache_spec_kind=self.kind[0],
            kv_cache_spec_sliding_window=self.kind[1],
        )
        if ahead:
            ends = range((first + 1) * size, (end + 1) * size, size)
            event.lookahead_token_ids = [self.tokens[at : at + ahead].tolist() for at in ends]
        return event


class Announced:
    """Each block is in at most one stretch. The least recently used stretches leave first."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._tokens = 0
        self._stretches: OrderedDict[Stretch, None] = OrderedDict()
        self._by_name: dict[Group, dict[int, Stretch]] = {}
        self._dropped: deque[Stretch] = deque(maxlen=_MOST_DROPPED)
        """Those whose withdrawals are still to be repeated."""

    def __iter__(self) -> Iterator[Stretch]:
        return iter(list(self._stretches))

    def __contains__(self, stretch: Stretch) -> bool:
        return stretch in self._stretches

    def stretches_of(self, group: Group, names: Sequence[int]) -> list[Stretch | None]:
        return list(map(self._by_name.get(group, {}).get, names))

    def use(self, stretch: Stretch) -> None:
        """Adds the stretch if it is new."""
        if stretch not in self._stretches:
            self._stretches[stretch] = None
            self._tokens += len(stretch.tokens)
            self._by_name.setdefault(stretch.group, {}).update(
                dict.fromkeys(stretch.names(), stretch)
            )
        self._stretches.move_to_end(stretch)

    def update(self, stretch: Stretch, tiers: bytes) -> list[Any]:
        """Gives the events for the places where its blocks now are."""
        if any(tiers):
            stretch.last_seen_s = time.monotonic()
        elif time.monotonic() > stretch.last_seen_s + _ABSENCE_S:
            return self.drop(stretch)
        else:
            self._stretches.move_to_end(stretch, last=False)
        return stretch.move_to(tiers) + stretch.repeat_withdrawals()

    def drop(self, stretch: Stretch) -> list[Any]:
        """Gives the events that withdraw its blocks."""
        del self._stretches[stretch]
        self._tokens -= len(stretch.tokens)
        by_name = self._by_name[stretch.group]
        for name in stretch.names():
            del by_name[name]
        events = stretch.move_to(bytes(len(stretch.keys)))
        if stretch.withdrawals:
            stretch.tokens = array("i")
            self._dropped.append(stretch)
        return events

    def repeat_withdrawals_of_dropped(self) -> list[Any]:
        events = []
        while self._dropped and self._dropped[0].withdrawals[-1][0] <= time.monotonic():
            stretch = self._dropped.popleft()
            now_in = self.stretches_of(stretch.group, stretch.names())
            events += stretch.repeat_withdrawals({at for at, each in enumerate(now_in) if each})
        return events

    def trim(self) -> list[Any]:
        events = []
        while self._tokens > self._most_tokens:
            events += self.drop(next(iter(self._stretches)))
        return events
