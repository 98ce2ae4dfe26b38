"""Tells routers, in vLLM's stream of KV events, which blocks this engine could load from kvactor.

Other engines' saves evict blocks too, on any node, and also while this engine takes no step. So a
thread looks the announced blocks up again and again, and publishes what has changed. It follows no
notices from those nodes, and therefore cannot miss one.
"""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import Tier
from ._announced import MOST_STRETCH_BLOCKS, Announced, Stretch, names_of
from ._caches import Caches
from ._event_stream import EventStream
from ._groups import Group, Kind
from ._served import Salt, ServedModel
from ._warnings import RareWarning

_ROUND_S = 0.05
_BLOCKS_PER_ROUND = 2048
_SHORTEST_SWEEP_S = 0.5
_LOOK_UP_TIMEOUT_S = 2.0
_MOST_WAITING_NOTES = 4096


class Announcer:
    """The scheduler's thread calls `note` and `close`, and neither waits for the cache."""

    def __init__(
        self,
        scheduler: Any,
        caches: Caches,
        model: ServedModel,
        most_tokens: int,
        log: logging.Logger,
    ) -> None:
        self._manager = scheduler.kv_cache_manager
        self._stream = EventStream(scheduler.kv_event_publisher)
        self._caches = caches
        self._model = model
        self._most_tokens = most_tokens
        self._warn = RareWarning(log)
        self._table = Announced(most_tokens)
        self._notes: deque[tuple[Any, Salt, Mapping[Group, Sequence[int]]]] = deque(
            maxlen=_MOST_WAITING_NOTES
        )
        self._sweep: deque[Stretch] = deque()
        self._next_sweep_s = 0.0
        self._round_lock = threading.Lock()
        threading.Thread(target=self._work, name="kvactor-events", daemon=True).start()

    def note(self, request: Any, salt: Salt, keys: Mapping[Group, Sequence[int]]) -> None:
        """Announces those of the request's first blocks that are in the cache."""
        self._notes.append((request, salt, keys))

    def close(self) -> None:
        """Call this while vLLM's publisher still runs."""
        self._stream.close()

    def catch_up(self) -> None:
        """Waits until all that has been noted is announced, and every block is looked up again."""
        with self._round_lock:
            self._start_sweep()
            self._round()
            while self._sweep or self._notes:
                self._round()

    def _work(self) -> None:
        while not self._stream.is_closed.wait(_ROUND_S):
            try:
                with self._round_lock:
                    self._round()
            except Exception as error:
                self._warn(f"some blocks are not announced to routers: {error!r}")

    def _round(self) -> None:
        now_s = time.monotonic()
        self._stream.repeat_start_if_due()
        must_repeat = self._stream.take_clear()
        if must_repeat:
            for stretch in self._table:
                stretch.tiers = bytes(len(stretch.keys))
        if must_repeat or (not self._sweep and now_s >= self._next_sweep_s):
            self._start_sweep()
        self._stream.send(self._table.repeat_withdrawals_of_dropped())
        self._stream.send(self._look_up_again(self._next_of_sweep()))
        # The other notes wait, so that the sweep goes on under any load.
        end_s = time.monotonic() + _ROUND_S
        while self._notes and time.monotonic() < end_s:
            request, salt, keys = self._notes.popleft()
            for group, chain in keys.items():
                if self._model.is_current(salt):
                    self._add(request, salt, group, chain)

    def _start_sweep(self) -> None:
        """Parents go first, since a router may drop a block whose parent it does not know."""
        self._sweep = deque(sorted(self._table, key=lambda stretch: stretch.first))
        self._next_sweep_s = time.monotonic() + _SHORTEST_SWEEP_S

    def _next_of_sweep(self) -> list[Stretch]:
        stretches: list[Stretch] = []
        blocks = 0
        while self._sweep and blocks < _BLOCKS_PER_ROUND:
            if (stretch := self._sweep.popleft()) in self._table:
                stretches.append(stretch)
                blocks += len(stretch.keys)
        return stretches

    def _look_up_again(self, stretches: Iterable[Stretch]) -> list[Any]:
        events = []
        by_group: dict[Group, list[Stretch]] = {}
        for stretch in stretches:
            if self._model.is_current(stretch.salt):
                by_group.setdefault(stretch.group, []).append(stretch)
            else:
                events += self._table.drop(stretch)
        for group, alike in by_group.items():
            keys = [key for stretch in alike for key in stretch.keys]
            tiers, first = self._tiers(group, keys), 0
            for stretch in alike:
                size = len(stretch.keys)
                events += self._table.update(stretch, tiers[first : first + size])
                first += size
        return events

    def _add(self, request: Any, salt: Salt, group: Group, keys: Sequence[int]) -> None:
        keys = keys[: self._most_tokens // group.block_tokens]
        names = names_of(keys, salt)
        # The request may have saved blocks again that were withdrawn, or are of older weights.
        events = self._look_up_again(
            stretch
            for stretch in dict.fromkeys(self._table.stretches_of(group, names))
            if stretch and (Tier.NONE in stretch.tiers or not self._model.is_current(stretch.salt))
        )
        known = self._table.stretches_of(group, names)
        used = [stretch for stretch in dict.fromkeys(known) if stretch is not None]
        new = [index for index, stretch in enumerate(known) if stretch is None]
        tiers = self._tiers(group, [keys[index] for index in new]) if new else b""
        # Full attention has saved every block, so one that is not found now is looked for again.
        is_dense = group.kind is Kind.FULL
        stored = [(at, tier) for at, tier in zip(new, tiers, strict=True) if tier or is_dense]
        for blocks in _consecutive(stored):
            first = blocks[0][0]
            chain = keys[first : first + len(blocks)]
            used.append(stretch := Stretch.of(self._manager, request, group, salt, first, chain))
            self._table.use(stretch)
            events += stretch.move_to(bytes(tier for _, tier in blocks))
        # A chain's start is to leave the table last.
        for stretch in reversed(used):
            if stretch in self._table:
                self._table.use(stretch)
        self._stream.send(events + self._table.trim())

    def _tiers(self, group: Group, keys: Sequence[int]) -> bytes:
        """For each block, its farthest tier on any pipeline stage. In doubt, a block has none."""
        by_stage = []
        for cache in self._caches.of(group):
            inspection = cache.inspect(keys, timeout=_LOOK_UP_TIMEOUT_S)
            by_stage.append(inspection.wait(check=False).block_tiers)
            if not inspection.status():
                return bytes(len(keys))
        if len(by_stage) < 2:
            return by_stage[0] if by_stage else bytes(len(keys))
        return bytes(min(tiers) and max(tiers) for tiers in zip(*by_stage, strict=True))


def _consecutive(blocks: Sequence[tuple[int, int]]) -> Iterable[Sequence[tuple[int, int]]]:
    """Cuts blocks, each with its position first, into stretches."""
    for _, pairs in itertools.groupby(enumerate(blocks), lambda pair: pair[1][0] - pair[0]):
        run = [block for _, block in pairs]
        for first in range(0, len(run), MOST_STRETCH_BLOCKS):
            yield run[first : first + MOST_STRETCH_BLOCKS]
