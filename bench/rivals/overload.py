"""Offers loads faster than they can be served, with matches among them."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

Call = Callable[[], object]


class Arrivals:
    """Requests at a fixed rate, which do not wait for answers.

    One that finds every caller busy is turned away, as an engine would compute it instead.
    Otherwise the queue, and with it every system's p99, would grow for as long as the run lasts.
    """

    def __init__(self, per_second: float, start: float, seconds: float) -> None:
        self._per_second, self._start, self._seconds = per_second, start, seconds
        self._next = 0
        self._lock = threading.Lock()

    def claim(self, now: float) -> float | None:
        """When the next request is due, for a caller that is free from `now` on."""
        with self._lock:
            number = max(self._next, math.ceil((now - self._start) * self._per_second))
            self._next = number + 1
        offset = number / self._per_second
        return self._start + offset if offset < self._seconds else None


def _serve(call: Call, arrivals: Arrivals) -> list[float]:
    latencies = []
    while (due := arrivals.claim(time.perf_counter())) is not None:
        time.sleep(max(due - time.perf_counter(), 0))
        call()
        latencies.append(time.perf_counter() - due)
    return latencies


def capacity(loads: Sequence[Call], seconds: float) -> float:
    """Loads each second, while a thread for each of `loads` calls it without a pause."""
    start = time.perf_counter()

    def repeat(load: Call) -> int:
        count = 0
        while count == 0 or time.perf_counter() < start + seconds:
            load()
            count += 1
        return count

    with ThreadPoolExecutor(len(loads)) as threads:
        return sum(threads.map(repeat, loads)) / (time.perf_counter() - start)


def offer(streams: Sequence[tuple[Sequence[Call], float]], seconds: float) -> list[list[float]]:
    """Each stream is its callers and its rate. Gives its latencies, from when each was due."""
    start = time.perf_counter() + 0.02  # Time for the threads to start.
    with ThreadPoolExecutor(sum(len(calls) for calls, _ in streams)) as threads:
        running = []
        for calls, per_second in streams:
            arrivals = Arrivals(per_second, start, seconds)
            running.append([threads.submit(_serve, call, arrivals) for call in calls])
        return [[each for caller in stream for each in caller.result()] for stream in running]
