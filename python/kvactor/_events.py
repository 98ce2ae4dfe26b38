"""What a node stores and loses."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from . import _native
from ._errors import Code, Error
from ._operation import slices
from ._values import Seconds, nanoseconds


class EventKind(enum.IntEnum):
    STORED = 0
    EVICTED = 1
    REMOVED = 2
    CLEARED = 3


@dataclass(frozen=True, slots=True)
class BlockEvent:
    kind: EventKind
    part: int
    """An index into the spec's parts."""
    key: bytes


@dataclass(frozen=True, slots=True)
class BlockEvents:
    events: list[BlockEvent]
    lost: int
    """How many earlier events were dropped. If any were, the reader's view is out of date."""


class Subscription:
    """A cache's block events. Iteration yields batches until this or the runtime is closed."""

    def __init__(self, native: _native.Subscription, cache: object) -> None:
        self._native = native
        self._cache = cache

    def next(self, limit: Seconds = 0) -> BlockEvents:
        """Takes all queued events, and waits at most `limit` for the first."""
        for piece in slices(nanoseconds(limit, "limit")):
            events, lost = self._native.next(piece)
            if events or lost:
                break
        return BlockEvents([BlockEvent(EventKind(k), part, key) for k, part, key in events], lost)

    def close(self) -> None:
        self._native.close()

    def __iter__(self) -> Iterator[BlockEvents]:
        try:
            while True:
                yield self.next(math.inf)
        except Error as error:
            if error.code not in (Code.CANCELLED, Code.SHUT_DOWN):
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
