"""What has been copied and what has failed, for the log and for SGLang's metrics."""

import contextlib
import functools
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from sglang.srt.observability.metrics_collector import StorageMetrics

from .._errors import Code, Error

_log = logging.getLogger(__package__)

_SECONDS_BETWEEN_LINES = 10
_MOST_SAMPLES = 4096
_GIB = 1 << 30


class CallStats:
    def __init__(self, *, export: bool) -> None:
        self._lock = threading.Lock()
        self._failures: Counter[tuple[str, Code]] = Counter()
        self._quiet_until: dict[tuple[str, Code], float] = {}
        self._samples: deque[tuple[str, int, float]] = deque(maxlen=_MOST_SAMPLES)
        self._exported = _prometheus_counter() if export else None

    @contextlib.contextmanager
    def guard(self, kind: str) -> Iterator[None]:
        """Counts and suppresses any exception that the `with` block raises."""
        try:
            yield
        except Error as error:
            self.fail(kind, error.code, error.message)
        except Exception as error:
            self.fail(kind, Code.INTERNAL_ERROR, repr(error))

    def fail(self, kind: str, code: Code, message: str) -> None:
        now = time.monotonic()
        with self._lock:
            self._failures[kind, code] += 1
            count = self._failures[kind, code]
            due = now >= self._quiet_until.get((kind, code), now)
            if due:
                self._quiet_until[kind, code] = now + _SECONDS_BETWEEN_LINES
        if self._exported is not None:
            with contextlib.suppress(OSError):  # Its values are in a file, which a full disk stops.
                self._exported.labels(kind, code.name.lower()).inc()
        if due:
            _log.warning(
                "kvactor: a %s failed with %s (%d so far) %s", kind, code.name, count, message
            )

    def failures(self) -> dict[tuple[str, Code], int]:
        with self._lock:
            return dict(self._failures)

    def copied(self, kind: str, pages: int, bytes_per_second: float) -> None:
        with self._lock:
            self._samples.append((kind, pages, bytes_per_second / _GIB))

    def take_metrics(self) -> Any:
        with self._lock:
            samples = list(self._samples)
            self._samples.clear()
        metrics = StorageMetrics()
        for kind, pages, speed in samples:
            is_load = kind == "load"
            (metrics.prefetch_pgs if is_load else metrics.backup_pgs).append(pages)
            (metrics.prefetch_bandwidth if is_load else metrics.backup_bandwidth).append(speed)
        return metrics


@functools.cache
def _prometheus_counter() -> Any:
    # SGLang must have set the library's multi-process folder before its first import.
    import prometheus_client

    text = "Calls of the kvactor storage backend that failed, and so were misses or unsaved pages."
    return prometheus_client.Counter("kvactor_sglang_failures", text, ["operation", "code"])
