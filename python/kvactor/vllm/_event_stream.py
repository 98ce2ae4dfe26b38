"""Adds to the KV events of vLLM's publisher, and makes routers forget the engine's last run."""

import itertools
import threading
import time
from typing import Any

from vllm.distributed.kv_events import AllBlocksCleared, KVEventBatch

# A router gets nothing that is published before it has connected again, and Dynamo's tries only
# every five seconds.
_START_S = 7.0


class EventStream:
    """Any thread may call it. vLLM's own batches pass through it too, so all have one order."""

    def __init__(self, publisher: Any) -> None:
        self.is_closed = threading.Event()
        self._lock = threading.RLock()
        self._was_cleared = False
        self._start_ends_s = time.monotonic() + _START_S
        self._start: list[Any] | None = []
        """All events so far, until they have been repeated."""
        # A router drops batches with lower numbers than it has seen, also those of an earlier run.
        publisher._seq_gen = itertools.count(time.time_ns() // 1000)
        self._publish, publisher.publish = publisher.publish, self._publish_for_vllm
        self.send([AllBlocksCleared()])

    def send(self, events: list[Any]) -> None:
        """Drops the events if routers have forgotten all since the last `take_clear`."""
        with self._lock:
            if events and not self._was_cleared and not self.is_closed.is_set():
                self._record_and_publish(KVEventBatch(ts=time.time(), events=events))

    def take_clear(self) -> bool:
        """Whether vLLM has told routers to forget all blocks, which they do for every medium."""
        with self._lock:
            was_cleared, self._was_cleared = self._was_cleared, False
            return was_cleared

    def repeat_start_if_due(self) -> None:
        """The repetition begins with a clear, so it changes nothing for a router that has it."""
        with self._lock:
            is_due = time.monotonic() >= self._start_ends_s and not self.is_closed.is_set()
            if self._start is not None and is_due:
                events, self._start = self._start, None
                self._publish(KVEventBatch(ts=time.time(), events=events))

    def close(self) -> None:
        with self._lock:
            self.send([AllBlocksCleared()])
            self.is_closed.set()

    def _publish_for_vllm(self, batch: KVEventBatch) -> None:
        with self._lock:
            self._was_cleared |= AllBlocksCleared in map(type, batch.events)
            self._record_and_publish(batch)

    def _record_and_publish(self, batch: KVEventBatch) -> None:
        if self._start is not None:
            self._start += batch.events
        self._publish(batch)
